"""A backbone straight from a checkpoint."""

from typing import Any

from mmswin.backbones.swin import SwinTransformer
from mmswin.backbones.swin_v2 import SwinTransformerV2
from mmswin.checkpoint.detect import find_swin
from mmswin.checkpoint.read import Source, read_checkpoint
from mmswin.checkpoint.settings import backbone_arguments
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import square_group
from mmswin.equivariant.stored import find_equivariant
from mmswin.equivariant.swin import EquivariantSwin, EquivariantSwinV2
from mmswin.equivariant.swin.recognition import recognise
from mmswin.errors import ArgumentError

_ORDINARY = {1: SwinTransformer, 2: SwinTransformerV2}
_EQUIVARIANT = {1: EquivariantSwin, 2: EquivariantSwinV2}


def load_backbone(
    source: Source, *, prefix: str | None = None, lift: str | None = None, **overrides: Any
) -> SwinTransformer:
    """Build the backbone that a checkpoint holds, with its weights, in evaluation mode.

    It computes what the library that saved the file does. From a classifier, the last output has
    the final norm and the earlier ones have none.

    Args:
        source: A file, a model folder, a URL or a Hugging Face repository id.
        prefix: The start of the backbone's keys. Needed only if the file holds several Swins.
        lift: A group, such as ``'D4'``. Gives an ``EquivariantSwin`` that runs the checkpoint's
            Swin in each of its orientations. With ``output='invariant'``, the maps are their mean.
        **overrides: Arguments of the backbone, in place of the inferred ones. The weights are
            adapted to another ``window_size``, ``in_channels`` or ``pretrain_img_size``.

    Raises:
        CheckpointError: The file is unreadable or no Swin, or does not show an argument.
    """
    if overrides.get("init_cfg") or overrides.get("pretrained"):
        raise ArgumentError("load_backbone loads its source. Leave out init_cfg and pretrained.")
    if lift is not None:
        square_group(Group.named(lift, "lift"))
    checkpoint = read_checkpoint(source)
    backbone: Any
    if (stored := find_equivariant(checkpoint, prefix)) and stored.is_swin:
        if lift is not None:
            raise ArgumentError(f"{checkpoint.name} is equivariant already. Leave out lift.")
        swin = recognise(checkpoint, stored)
        arguments = swin.arguments(backbone_arguments(swin.orientation, overrides)) | overrides
        backbone = _EQUIVARIANT[swin.orientation.architecture.version](**arguments)
        fitted = backbone.loader(backbone).fit(checkpoint, prefix)
    else:
        weights = find_swin(checkpoint, prefix)
        version, arguments = weights.architecture.version, backbone_arguments(weights, overrides)
        if lift is None:
            backbone = _ORDINARY[version](**arguments)
        else:
            backbone = _EQUIVARIANT[version](lift, lift=True, **arguments)
        fitted = backbone.loader(backbone).fit_weights(weights, takes_final_norm=True)
    backbone.load_state_dict(backbone.state_dict() | fitted)
    return backbone.eval()
