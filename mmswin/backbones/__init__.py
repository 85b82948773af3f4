"""The registered backbones. They need torch and mmengine, never mmcv or a toolbox."""

from mmswin.backbones.deit import DeiT
from mmswin.backbones.loading import load_backbone
from mmswin.backbones.swin import SwinTransformer
from mmswin.backbones.swin_v2 import SwinTransformerV2

__all__ = ["DeiT", "SwinTransformer", "SwinTransformerV2", "load_backbone"]
