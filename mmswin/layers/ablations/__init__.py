"""The attention layers of the paper's ablations. An ordinary Swin builds none of them.

None is a ``WindowAttention``, so the fused CPU block never runs in place of one.
"""

from mmswin.layers.ablations.padded import PaddedAttention
from mmswin.layers.ablations.sliding import SlidingAttention
from mmswin.layers.ablations.terms import AblatedAttention
from mmswin.layers.ablations.whole_map import FEATURES_KEY, GlobalAttention, PerformerAttention

__all__ = [
    "FEATURES_KEY",
    "AblatedAttention",
    "GlobalAttention",
    "PaddedAttention",
    "PerformerAttention",
    "SlidingAttention",
]
