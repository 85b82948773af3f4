"""A backbone straight from a checkpoint."""

from typing import Any

from mmswin.backbones.swin import SwinTransformer
from mmswin.backbones.swin_v2 import SwinTransformerV2
from mmswin.backbones.weights import SwinLoader
from mmswin.checkpoint.detect import find_swin
from mmswin.checkpoint.read import Source, read_checkpoint
from mmswin.checkpoint.settings import backbone_arguments
from mmswin.errors import ArgumentError


def load_backbone(
    source: Source, *, prefix: str | None = None, **overrides: Any
) -> SwinTransformer:
    """Build the backbone that a checkpoint holds, with its weights, in evaluation mode.

    It computes what the library that saved the file does. From a classifier, the last output has
    the final norm and the earlier ones have none.

    Args:
        source: A file, a model folder, a URL or a Hugging Face repository id.
        prefix: The start of the backbone's keys. Needed only if the file holds several Swins.
        **overrides: Arguments of the backbone, in place of the inferred ones. The weights are
            adapted to another ``window_size``, ``in_channels`` or ``pretrain_img_size``.

    Raises:
        CheckpointError: The file is unreadable or no Swin, or does not show an argument.
    """
    if overrides.get("init_cfg") or overrides.get("pretrained"):
        raise ArgumentError("load_backbone loads its source. Leave out init_cfg and pretrained.")
    weights = find_swin(read_checkpoint(source), prefix)
    kind = SwinTransformer if weights.architecture.version == 1 else SwinTransformerV2
    backbone = kind(**backbone_arguments(weights, overrides))
    fitted = SwinLoader(backbone).fit_weights(weights, takes_final_norm=True)
    backbone.load_state_dict(backbone.state_dict() | fitted)
    return backbone.eval()
