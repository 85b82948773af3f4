"""The layouts of Swin checkpoints, one library to a file. To add one, list its table here."""

from mmswin.checkpoint.formats.microsoft import MICROSOFT
from mmswin.checkpoint.formats.openmmlab import MMPRETRAIN_V2, OPENMMLAB
from mmswin.checkpoint.formats.timm import TIMM, TIMM_FEATURES
from mmswin.checkpoint.formats.torchvision import TORCHVISION
from mmswin.checkpoint.formats.transformers import TRANSFORMERS, TRANSFORMERS_IN_MEMORY

# The first of each library is the one that conversion writes.
LAYOUTS = (
    OPENMMLAB,
    MMPRETRAIN_V2,
    MICROSOFT,
    TIMM,
    TIMM_FEATURES,
    TORCHVISION,
    TRANSFORMERS,
    TRANSFORMERS_IN_MEMORY,
)
