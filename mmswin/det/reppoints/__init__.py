"""RepPoints v2 and its BiFPN, by ``custom_imports = dict(imports=['mmswin.det.reppoints'])``.

Modules are named as in the Swin authors' checkpoints, which therefore load as they are.
"""

from mmswin.det.reppoints.assigner import NearestPointAssigner
from mmswin.det.reppoints.bifpn import BiFPN
from mmswin.det.reppoints.head import RepPointsV2Head

__all__ = ["BiFPN", "NearestPointAssigner", "RepPointsV2Head"]
