"""Swin's layers, on channels-last maps ``[B, H, W, C]``. Needs torch alone.

Attribute names, wrappers such as ``attn.w_msa`` included, are OpenMMLab's, because they are the
parameter names in users' checkpoints and configs.
"""

from mmswin.layers.attention import CosineWindowAttention, WindowAttention, Windowing
from mmswin.layers.block import FeedForward, PostNormBlock, PreNormBlock
from mmswin.layers.embedding import PatchEmbed, resize_position_embedding
from mmswin.layers.fusion import apply_norm
from mmswin.layers.merging import PatchMerging
from mmswin.layers.stage import SwinStage

__all__ = [
    "CosineWindowAttention",
    "FeedForward",
    "PatchEmbed",
    "PatchMerging",
    "PostNormBlock",
    "PreNormBlock",
    "SwinStage",
    "WindowAttention",
    "Windowing",
    "apply_norm",
    "resize_position_embedding",
]
