"""What needs mmseg. A config gets it by ``custom_imports = dict(imports=['mmswin.seg'])``."""

from mmswin.seg.dice import BatchDiceLoss
from mmswin.seg.heads import EquivariantFCNHead, EquivariantUPerHead
from mmswin.seg.segmentor import EquivariantEncoderDecoder

__all__ = [
    "BatchDiceLoss",
    "EquivariantEncoderDecoder",
    "EquivariantFCNHead",
    "EquivariantUPerHead",
]
