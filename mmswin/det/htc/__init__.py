"""HTC++. A config gets it by ``custom_imports = dict(imports=['mmswin.det.htc'])``."""

from mmswin.det.htc.instaboost import InstaBoost
from mmswin.det.htc.neck import GlobalAttentionFPN
from mmswin.det.htc.roi_head import HybridTaskCascadeRoIHead

__all__ = ["GlobalAttentionFPN", "HybridTaskCascadeRoIHead", "InstaBoost"]
