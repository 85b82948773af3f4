"""Fitting a checkpoint's Swin to a backbone, or refusing to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.checkpoint import settings
from mmswin.checkpoint.architecture import BIAS_TABLE, Architecture, table_window
from mmswin.checkpoint.detect import SwinWeights
from mmswin.errors import CheckpointError
from mmswin.ops.precision import at_least_float32
from mmswin.wording import listed


class Target(NamedTuple):
    """What loading needs to know about a backbone."""

    architecture: Architecture  # as configured, with any stages that are not built
    state: Mapping[str, Tensor]
    built_stages: int
    position_grid: tuple[int, int]
    offset_scales: tuple[int, ...] | None  # V2: the window that scales each stage's offsets
    takes_final_norm: bool


@dataclass
class Summary:
    """What a load did."""

    weights: SwinWeights
    loaded: int = 0
    resized: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    warning: str | None = None

    def __str__(self) -> str:
        weights = self.weights
        lists = {"resized": self.resized, "dropped on purpose": self.dropped, "new": self.new}
        return "\n".join(
            [
                f"Loaded {self.loaded} tensors from {weights.checkpoint.name}",
                f"  found: {weights.architecture}, {weights.origin}",
                *(
                    f"  {label}: {listed(dict.fromkeys(items), 8)}"
                    for label, items in lists.items()
                    if items
                ),
            ]
        )


def fit(weights: SwinWeights, target: Target) -> tuple[dict[str, Tensor], Summary]:
    """Values for the backbone's keys. Only output norms and a subclass's extras may lack one."""
    _check_architecture(weights, target)
    summary = Summary(weights, warning=offset_scale_warning(weights, target))
    offered = weights.parameters | (weights.final_norm if target.takes_final_norm else {})
    required = weights.architecture.shapes()
    fitted = {}
    for key, current in target.state.items():
        if key in offered:
            fitted[key] = _resized(key, offered[key], weights, target, summary)
            summary.loaded += 1
        elif key == "absolute_pos_embed":
            fitted[key] = torch.zeros_like(current)  # so that the features stay the checkpoint's
            summary.new.append(f"{key} (zero)")
        else:
            summary.new.append(key.rpartition(".")[0] or key)

    unbuilt = [
        f"stages.{stage}" for stage in range(target.built_stages, len(weights.architecture.depths))
    ]
    last_merging = f"stages.{target.built_stages - 1}.downsample"
    unused = [key for key in offered if key not in fitted]
    expected = tuple(f"{name}." for name in (*unbuilt, last_merging))
    if lost := [key for key in unused if key in required and not key.startswith(expected)]:
        raise CheckpointError(
            f"{weights.checkpoint.name} does not fit this backbone, which has no {listed(lost)}. "
            "If its layers have been replaced or wrapped, load the weights before that."
        )
    if unbuilt:
        summary.dropped.append(f"{', '.join(unbuilt)} (after the last output)")
    summary.dropped += [key.partition(".")[0] for key in unused if key not in required]
    if weights.final_norm and not weights.final_norm.keys() <= offered.keys():
        summary.dropped.append("the classifier's final norm")
    if weights.head:
        summary.dropped.append("the classifier's head")
    if weights.others:
        summary.dropped.append(weights.name_modules(weights.others))
    return fitted, summary


def _check_architecture(weights: SwinWeights, target: Target) -> None:
    theirs, ours, built = weights.architecture, target.architecture, target.built_stages
    problems = []
    if theirs.version != ours.version:
        kind = "SwinTransformer" if theirs.version == 1 else "SwinTransformerV2"
        problems.append(f"it is Swin V{theirs.version}, which needs type='mmswin.{kind}'")
    if theirs.embed_dims != ours.embed_dims:
        problems.append(f"it has another width, embed_dims={theirs.embed_dims}")
    if theirs.depths[:built] != ours.depths[:built] or len(theirs.depths) > len(ours.depths):
        excess = sum(theirs.depths) - sum(ours.depths)
        how = "too deep" if excess > 0 else "too shallow" if excess else "arranged differently"
        problems.append(f"it is {how}, with depths={theirs.depths}")
    if any(a != b for a, b in zip(theirs.num_heads[:built], ours.num_heads, strict=False)):
        problems.append(f"it has num_heads={theirs.num_heads}")
    differing = [
        name
        for name in ("patch_size", "qkv_bias", "patch_norm")
        if getattr(theirs, name) != getattr(ours, name)
    ]
    widths = [theirs.embed_dims << stage for stage in range(min(built, len(theirs.depths)))]
    if any(int(theirs.mlp_ratio * width) != int(ours.mlp_ratio * width) for width in widths):
        differing.append("mlp_ratio")
    if theirs.use_abs_pos_embed and not ours.use_abs_pos_embed:
        differing.append("use_abs_pos_embed")
    # What the bands of a multispectral model mean cannot be guessed.
    if theirs.in_channels not in (1, 3, ours.in_channels):
        differing.append("in_channels")
    problems += [f"it has {name}={getattr(theirs, name)}" for name in differing]
    if problems:
        raise CheckpointError(
            f"{weights.checkpoint.name} does not fit this backbone: {'; '.join(problems)}.\n"
            f"  checkpoint: {theirs}\n  backbone:   {ours}\n"
            "Choose a matching checkpoint, or the config that `mmswin inspect` prints for this one."
        )


def require_offset_scales(weights: SwinWeights) -> None:
    """For a V2 backbone that was not told them. Wrong ones fit, and change every bias."""
    if weights.architecture.version == 2 and not settings.offset_scales(weights):
        raise CheckpointError(
            f"{weights.checkpoint.name} does not show the window that it was first trained in. "
            "Give the backbone pretrained_window_sizes: that window, or 0 if it is its own. "
            + settings.window_advice()
        )


def offset_scale_warning(weights: SwinWeights, target: Target) -> str | None:
    if target.offset_scales is None or not (scales := settings.offset_scales(weights)):
        return None
    if scales[: target.built_stages] == target.offset_scales[: target.built_stages]:
        return None
    return (
        f"{weights.checkpoint.name} learned its position bias on windows of {scales}, and this "
        f"backbone stretches it over {target.offset_scales}. To keep each offset's bias, set "
        f"pretrained_window_sizes={scales}."
    )


def _resized(
    key: str, tensor: Tensor, weights: SwinWeights, target: Target, summary: Summary
) -> Tensor:
    wanted = target.state[key]
    if key == "absolute_pos_embed":
        return _fit_positions(tensor, weights, target, summary)
    if tensor.shape == wanted.shape:
        return tensor
    if key.endswith(BIAS_TABLE):
        old, new = (table_window(table) or 0 for table in (tensor, wanted))
        summary.resized.append(f"bias tables from window {old} to {new}")
        return resize_grid(tensor, (2 * old - 1,) * 2, (2 * new - 1,) * 2)
    if key == "patch_embed.projection.weight":
        summary.resized.append(f"input channels from {tensor.shape[1]} to {wanted.shape[1]}")
        return spread_channels(tensor, wanted.shape[1])
    raise CheckpointError(
        f"{weights.checkpoint.name} does not fit this backbone: {key} has shape "
        f"{list(tensor.shape)} in the checkpoint and {list(wanted.shape)} in the backbone."
    )


def _fit_positions(
    positions: Tensor, weights: SwinWeights, target: Target, summary: Summary
) -> Tensor:
    old, new = settings.position_grid(weights), target.position_grid
    # A flat list that has the right length is taken to have the backbone's grid.
    if positions.shape[1] == new[0] * new[1] and weights.position_grid in (None, new):
        return positions
    if old is None:
        raise CheckpointError(
            f"{weights.checkpoint.name} has {positions.shape[1]} absolute positions, which are not "
            "for a square image. Set pretrain_img_size to the size it was trained at."
        )
    summary.resized.append(f"absolute positions from {old[0]}x{old[1]} to {new[0]}x{new[1]}")
    return resize_grid(positions[0], old, new)[None]


def resize_grid(rows: Tensor, old: tuple[int, ...], new: tuple[int, ...]) -> Tensor:
    """Resample ``[cells, C]`` bicubically, as the authors and OpenMMLab do."""
    planes = at_least_float32(rows).T.unflatten(1, old)[None]
    resized = F.interpolate(planes, size=new, mode="bicubic", align_corners=False)
    return resized[0].flatten(1).T.contiguous().to(rows.dtype)


def spread_channels(filters: Tensor, channels: int) -> Tensor:
    """Deal filters out to the channels in turn, so that a grey image gives the same response."""
    count = filters.shape[1]
    turns = torch.arange(max(count, channels))
    shares = torch.zeros(count, channels)
    shares[turns % count, turns % channels] = 1
    precise = at_least_float32(filters)
    shares = (shares / shares.sum(1, keepdim=True)).to(precise)
    return torch.einsum("oihw,ic->ochw", precise, shares).contiguous().to(filters.dtype)
