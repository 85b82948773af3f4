"""Finding a plain ViT in a checkpoint, and fitting it to the DeiT baseline or refusing to."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from mmswin.checkpoint.adapt import resize_grid, spread_channels
from mmswin.checkpoint.detect import check_values, listed_modules, relative_names, select_tensors
from mmswin.checkpoint.formats.table import Layout
from mmswin.checkpoint.formats.vit import FIRST_QKV, VIT_LAYOUTS
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.vit_heads import heads_shown
from mmswin.errors import CheckpointError
from mmswin.wording import listed

# Modules that play no part in the patches' features. Any other unknown key makes a variant.
_BESIDE_THE_TRUNK = (
    *("head.", "head_dist.", "pre_logits.", "fc_norm.", "ln2.", "pooler."),
    *("mask_token", "embeddings.mask_token", "decoder"),
)
_PYRAMID = ("norm", "resample")
_FILTERS, _POSITIONS = "patch_embed.projection.weight", "absolute_pos_embed"


class ViTTarget(NamedTuple):
    """What loading needs to know about the backbone."""

    state: Mapping[str, Tensor]
    num_layers: int  # as configured, with any that are not built
    num_heads: int
    states_heads: bool  # or they are only the usual number
    position_grid: tuple[int, int]


class FittedViT(NamedTuple):
    tensors: dict[str, Tensor]  # all of the backbone's, except perhaps the pyramid's
    summary: str


def fit_vit(checkpoint: Checkpoint, target: ViTTarget, prefix: str | None = None) -> FittedViT:
    """The backbone's values from the one ViT in ``checkpoint``, or from that under ``prefix``."""
    name = checkpoint.name
    layout, found, dropped = _find(checkpoint, prefix)
    check_values(name, found)
    _check_complete(name, layout, found, target)
    if "pos_embed" in found:
        _join_class_tokens(found)
    _check_architecture(checkpoint, found, target, _heads(checkpoint, layout, found, target))
    found |= {
        f"norm3.{p}": found.pop(f"norm.{p}") for p in ("weight", "bias") if f"norm.{p}" in found
    }

    resized = _resize(name, found, target)
    fitted = {key: found[key] for key in target.state if key in found}
    for key, tensor in fitted.items():
        if tensor.shape != target.state[key].shape or not tensor.is_floating_point():
            raise CheckpointError(
                f"{name} does not fit this backbone: {layout.their_name(key, 1) or key} is "
                f"{tensor.dtype} of shape {list(tensor.shape)}, and the backbone needs floats of "
                f"shape {list(target.state[key].shape)}."
            )
    lists = {
        "resized": ", ".join(resized),
        "dropped on purpose": listed_modules(
            [*dropped, *(key for key in found if key not in fitted)]
        ),
        "new": listed_modules(key for key in target.state if key not in fitted),
    }
    lines = [f"Loaded {len(fitted)} tensors from {name}", f"  found: ViT, {layout.title} layout"]
    lines += [f"  {label}: {items}" for label, items in lists.items() if items]
    return FittedViT(fitted, "\n".join(lines))


def _find(
    checkpoint: Checkpoint, prefix: str | None
) -> tuple[Layout, dict[str, Tensor], list[str]]:
    """The layout, the ViT under our names, and the keys beside it."""
    name = checkpoint.name
    tensors, within = select_tensors(checkpoint, prefix)
    places = {
        key.removesuffix(anchor): layout
        for layout in VIT_LAYOUTS
        for anchor in [str(layout.their_name(FIRST_QKV, 1))]
        for key in tensors
        if key.startswith(within)
        and f".{key}".endswith(f".{anchor}")
        # A Swin's stages have blocks of the same names, but no class token beside them.
        and f"{key.removesuffix(anchor)}{layout.their_name('cls_token', 1)}" in tensors
    }
    if not places:
        raise CheckpointError(
            f"{name} is not a ViT with a class token, in the layout of the DeiT authors, timm, "
            f"mmpretrain or Transformers: its keys are {listed(tensors) or 'none'}."
        )
    if len(places) > 1:
        raise CheckpointError(
            f"{name} holds {len(places)} ViTs, under {listed(map(repr, places), 6)}. Choose one "
            "with prefix."
        )
    ((place, layout),) = places.items()
    names = relative_names(tensors, place)
    try:
        found, left = layout.read({short: tensors[key] for short, key in names.items()}, 1)
    except RuntimeError as error:
        raise CheckpointError(f"{name} has a ViT's keys but not its shapes ({error}).") from error
    if unknown := [key for key in left if not key.startswith(("../", *_BESIDE_THE_TRUNK))]:
        raise CheckpointError(
            f"{name} has a ViT's keys, but also {listed(unknown)}. It is a variant that mmswin "
            "does not build, and it would compute something else without them."
        )
    return layout, found, [key.removeprefix("../") for key in left]


def _depth(tensors: Mapping[str, Tensor]) -> int:
    return 1 + max(int(key.split(".")[1]) for key in tensors if key.startswith("blocks."))


def _check_complete(
    name: str, layout: Layout, found: Mapping[str, Tensor], target: ViTTarget
) -> None:
    built = _depth(target.state)
    if not built <= _depth(found) <= target.num_layers:
        raise CheckpointError(
            f"{name} does not fit this backbone: it has num_layers={_depth(found)}, not "
            f"{target.num_layers}. Choose a matching checkpoint or arch."
        )
    needed = [key for key in target.state if not key.startswith(_PYRAMID)]
    if layout.their_name("pos_embed", 1):
        needed[needed.index(_POSITIONS)] = "pos_embed"
    if missing := [layout.their_name(key, 1) or key for key in needed if key not in found]:
        raise CheckpointError(
            f"{name} has a ViT's keys but is incomplete: it lacks {listed(missing)}."
        )
    for key in {"cls_token", "dist_token", "pos_embed", _POSITIONS, _FILTERS} & found.keys():
        if found[key].ndim != (4 if key == _FILTERS else 3):
            raise CheckpointError(f"{name} has {key} of shape {list(found[key].shape)}: no ViT's.")


def _join_class_tokens(found: dict[str, Tensor]) -> None:
    """Add the class tokens' positions to the tokens, so that the rest are the patches' alone."""
    tokens = torch.cat([found.pop(key) for key in ("cls_token", "dist_token") if key in found], 1)
    positions, count = found.pop("pos_embed"), tokens.shape[1]
    found["cls_token"], found[_POSITIONS] = tokens + positions[:, :count], positions[:, count:]


def _square(count: int) -> tuple[int, int] | None:
    side = math.isqrt(max(count, 1))
    return (side, side) if side * side == count else None


def _arguments(tensors: Mapping[str, Tensor]) -> dict[str, object]:
    """The backbone's arguments that its tensors show."""
    width, _, rows, columns = tensors[_FILTERS].shape
    return {
        "embed_dims": width,
        "patch_size": rows if rows == columns else (rows, columns),
        "mlp_ratio": len(tensors["blocks.0.ffn.layers.0.0.weight"]) / width,
        "distilled": tensors["cls_token"].shape[1] > 1,
    }


def _heads(
    checkpoint: Checkpoint, layout: Layout, found: Mapping[str, Tensor], target: ViTTarget
) -> int | None:
    """None if nothing shows them. Our own state dict goes with the config that saved it."""
    is_vouched_for = target.states_heads or layout.library == "mmswin"
    shown = heads_shown(checkpoint, len(found[_FILTERS]))
    return shown or (target.num_heads if is_vouched_for else None)


def _check_architecture(
    checkpoint: Checkpoint, found: Mapping[str, Tensor], target: ViTTarget, heads: int | None
) -> None:
    ours = _arguments(target.state) | {"num_heads": target.num_heads, "hidden_act": "gelu"}
    theirs = _arguments(found) | {
        "num_heads": heads or target.num_heads,
        "hidden_act": checkpoint.config.get("hidden_act", "gelu"),  # in Transformers' config.json
    }
    if (channels := found[_FILTERS].shape[1]) not in (1, 3):  # others' meaning cannot be guessed
        theirs["in_channels"], ours["in_channels"] = channels, target.state[_FILTERS].shape[1]
    if problems := [f"{k}={theirs[k]!r}, not {ours[k]!r}" for k in ours if theirs[k] != ours[k]]:
        raise CheckpointError(
            f"{checkpoint.name} does not fit this backbone: it has {'; '.join(problems)}. Choose "
            "a matching checkpoint, or give the backbone those arguments."
        )
    if heads is None:
        raise CheckpointError(
            f"{checkpoint.name} does not show its number of heads, and weights fit any. Give the "
            f"backbone num_heads: {target.num_heads} is usual at this width, and MoCo v3's ViT-S "
            "has 12."
        )


def _resize(name: str, found: dict[str, Tensor], target: ViTTarget) -> list[str]:
    """Fit the positions and the input channels, and say what changed."""
    changes = []
    positions, new = found[_POSITIONS], target.position_grid
    # A flat list that has the right length is taken to have the backbone's grid.
    if positions.shape[1] != math.prod(new):
        if (old := _square(positions.shape[1])) is None:
            raise CheckpointError(
                f"{name} has {positions.shape[1]} positions beside its class token's, which are "
                "not for a square image. Set pretrain_img_size to the size it was trained at."
            )
        found[_POSITIONS] = resize_grid(positions[0], old, new)[None]
        changes.append(f"positions from {old[0]}x{old[1]} to {new[0]}x{new[1]}")
    theirs, ours = found[_FILTERS].shape[1], target.state[_FILTERS].shape[1]
    if theirs != ours:
        found[_FILTERS] = spread_channels(found[_FILTERS], ours)
        changes.append(f"input channels from {theirs} to {ours}")
    return changes
