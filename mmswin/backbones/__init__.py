"""The registered backbones. They need torch and mmengine, never mmcv or a toolbox.

``swin.py`` is the one to read first. ``swin_v2.py`` and ``deit.py`` build on its layers.
"""

from mmswin.backbones import fused  # noqa: F401 (registers the layers' fused forms)
from mmswin.backbones.deit import DeiT
from mmswin.backbones.swin import SwinTransformer
from mmswin.backbones.swin_v2 import SwinTransformerV2

__all__ = ["DeiT", "SwinTransformer", "SwinTransformerV2"]
