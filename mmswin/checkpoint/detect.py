"""Finding the Swin in a checkpoint by its keys, and bringing it under our names."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mmswin.checkpoint.architecture import BIAS_TABLE, FIRST_ATTENTION, Architecture, table_window
from mmswin.checkpoint.design import DESIGN_KEY, decode_ablation, describe_ablation
from mmswin.checkpoint.formats import LAYOUTS
from mmswin.checkpoint.formats.table import Layout
from mmswin.checkpoint.read import Checkpoint, flatten
from mmswin.checkpoint.unpickling import skipped_in
from mmswin.errors import ArgumentError, CheckpointError
from mmswin.wording import listed

# Buffers that follow from the window size. We compute them instead of storing them.
DERIVED = ("relative_position_index", "relative_coords_table", "attn_mask")

# What torch.compile, activation checkpointing and FSDP put anywhere in a key.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_OUTPUT_NORM = re.compile(r"norm(\d+)\.(weight|bias)")


class NoSwinError(CheckpointError):
    """A checkpoint in which no layout is recognised."""


@dataclass(frozen=True)
class SwinWeights:
    """A complete, finite Swin, in our names and arrangement."""

    checkpoint: Checkpoint
    layout: Layout
    prefix: str
    architecture: Architecture
    parameters: dict[str, Tensor]  # the backbone's, with the norms of a pyramid's outputs
    final_norm: dict[str, Tensor]  # a classifier's, as the last output's norm
    head: dict[str, Tensor]  # a classifier's linear layer
    buffers: dict[str, Tensor]
    others: dict[str, Tensor]  # the rest of the model, under the file's keys
    position_grid: tuple[int, int] | None  # of the absolute positions, if the file shows it

    @property
    def normed_stages(self) -> tuple[int, ...]:
        matches = map(_OUTPUT_NORM.fullmatch, [*self.parameters, *self.final_norm])
        return tuple(sorted({int(match[1]) for match in matches if match}))

    @property
    def is_pyramid(self) -> bool:
        """Whether it is a detector's or segmentor's backbone, rather than a classifier's."""
        if self.final_norm or self.head or not self.normed_stages:
            return False
        # mmpretrain names a classifier's final norm as if it were the last output's.
        only_last = self.normed_stages == (len(self.architecture.depths) - 1,)
        return not (only_last and self.layout.library == "openmmlab" and not self.others)

    @property
    def origin(self) -> str:
        """The layout and where in the file it was found."""
        return f"{self.layout.title} layout" + (f", under {self.prefix!r}" if self.prefix else "")

    def name_modules(self, keys: Iterable[str]) -> str:
        """A short list of the modules that some of the file's keys belong to."""
        around = self.prefix.removesuffix("backbone.")
        return listed_modules(
            key.removeprefix(self.prefix if key.startswith(self.prefix) else around) for key in keys
        )


def find_swin(
    checkpoint: Checkpoint, prefix: str | None = None, extra_keys: Collection[str] = ()
) -> SwinWeights:
    """The one Swin in ``checkpoint``, or the one whose keys start with ``prefix``.

    ``extra_keys`` are what a modified backbone holds beyond Swin's own parameters.
    """
    tensors, within = select_tensors(checkpoint, prefix)
    if stored := [key for key in tensors if key.startswith(within) and key.endswith(DESIGN_KEY)]:
        if design := decode_ablation(tensors[stored[0]]):
            raise CheckpointError(
                f"{checkpoint.name} holds {describe_ablation(design, {})}, which no ordinary Swin "
                "and no other library computes. Load it with the config that trained it."
            )
        raise CheckpointError(
            f"{checkpoint.name} holds an equivariant model, whose weights are tied in a way that "
            "an ordinary Swin's are not. Load it with the config that trained it. (Some "
            "EquivariantSwins can then be made ordinary, by to_stock().)"
        )
    layout, found_at, version = _recognise(checkpoint, tensors, within)
    file_keys = relative_names(tensors, found_at)
    described = f"{checkpoint.name} has Swin's keys in the {layout.title} layout, but"
    try:
        ours, left = layout.read({name: tensors[key] for name, key in file_keys.items()}, version)
    except (RuntimeError, ValueError, IndexError) as error:
        raise CheckpointError(f"{described} not its shapes ({error}).") from error
    extras = {name: tensors[file_keys[name]] for name in left if name in extra_keys}
    left = [name for name in left if name not in extras]
    if unknown := [name for name in left if name.startswith(layout.trunk)]:
        raise CheckpointError(
            f"{described} also {listed(unknown)}. It is a variant that mmswin does not build, and "
            "it would compute something else without them."
        )
    used = set(file_keys.values()) - {file_keys[name] for name in left}
    others = {key: tensor for key, tensor in tensors.items() if key not in used}
    if "mask_token" in ours:
        others["mask_token"] = ours.pop("mask_token")

    buffers = {key: ours.pop(key) for key in list(ours) if key.endswith(DERIVED)}
    head = {key: ours.pop(key) for key in list(ours) if key.startswith("head.")}
    if "head.weight" not in head:  # a bias alone is no classifier
        others, head = others | head, {}
    norm = {leaf: ours.pop(f"norm.{leaf}") for leaf in ("weight", "bias") if f"norm.{leaf}" in ours}
    grid = _flatten_positions(ours)
    architecture = _architecture(ours, layout, version, described)
    if any(map(_OUTPUT_NORM.fullmatch, ours)):
        norm = {}  # Transformers' backbone keeps one that it never uses
    final_norm = {f"norm{len(architecture.depths) - 1}.{leaf}": norm[leaf] for leaf in norm}
    _check_complete(ours | final_norm, architecture, layout, described)
    check_values(checkpoint.name, ours | final_norm | head)
    return SwinWeights(
        checkpoint=checkpoint,
        layout=layout,
        prefix=found_at,
        architecture=architecture,
        parameters=ours | extras,
        final_norm=final_norm,
        head=head,
        buffers=buffers,
        others=others,
        position_grid=grid,
    )


def listed_modules(keys: Iterable[str]) -> str:
    """The top-level modules that the keys belong to."""
    return listed(dict.fromkeys(key.partition(".")[0] for key in keys), 6)


def check_values(name: str, tensors: Mapping[str, Tensor]) -> None:
    """Refuse weights that hold NaN or infinity."""
    broken = [
        key
        for key, tensor in tensors.items()
        if tensor.is_floating_point() and not tensor.is_meta and not torch.isfinite(tensor).all()
    ]
    if broken:
        raise CheckpointError(
            f"{name} has NaN or infinite values in {listed(broken)}. The run that saved it had "
            "probably diverged; use an earlier checkpoint."
        )


def select_tensors(checkpoint: Checkpoint, prefix: str | None) -> tuple[dict[str, Tensor], str]:
    """The tensors to search, and the start of the keys among them that ``prefix`` stands for."""
    tensors = without_wrappers(checkpoint.model_tensors())
    if prefix is not None and not isinstance(prefix, str):
        raise ArgumentError(f"prefix must be the start of the backbone's keys; got {prefix!r}.")
    if not (wanted := _WRAPPERS.sub("", prefix.rstrip(".") + ".") if prefix else ""):
        return tensors, ""
    # A prefix may leave out DDP's wrapper, or reach into another entry such as 'model_ema'.
    for candidates in (tensors, without_wrappers(flatten(checkpoint.content))):
        for start in (wanted, f"module.{wanted}"):
            if any(key.startswith(start) for key in candidates):
                return candidates, start
    places = [f"{place!r}" for _, place, _ in _candidates(tensors, "") if place]
    raise CheckpointError(
        f"{checkpoint.name} has no key that starts with prefix={prefix!r}. "
        + (f"It has a Swin under {listed(places)}." if places else "Leave the prefix out.")
    )


def without_wrappers(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {_WRAPPERS.sub("", key): tensor for key, tensor in tensors.items()}


def relative_names(keys: Collection[str], prefix: str) -> dict[str, str]:
    """The keys in and beside ``prefix``, by the names that a layout's table gives them."""
    parent = re.sub(r"[^.]*\.$", "", prefix)
    return {
        key.removeprefix(prefix) if key.startswith(prefix) else f"../{key[len(parent) :]}": key
        for key in keys
        if key.startswith(parent)
    }


def _candidates(keys: Collection[str], within: str) -> list[tuple[Layout, str, int]]:
    """The best layout, with the version, for each place that holds a first block's attention."""
    best: dict[str, tuple[tuple[bool, int], Layout, int]] = {}
    for layout in LAYOUTS:
        anchor = str(layout.their_name(FIRST_ATTENTION + "qkv.weight", 1))
        for key in keys:
            if not (key.startswith(within) and f".{key}".endswith(f".{anchor}")):
                continue
            names = relative_names(keys, place := key.removesuffix(anchor))
            version = 2 if layout.their_name(FIRST_ATTENTION + "logit_scale", 2) in names else 1
            # Some layouts differ in nothing but the stage that a merging belongs to.
            merges = layout.their_name("stages.0.downsample.reduction.weight", version) in names
            score = (merges, layout.count_known(names, version))
            if place not in best or score > best[place][0]:
                best[place] = (score, layout, version)
    return [(layout, place, version) for place, (_, layout, version) in best.items()]


def _recognise(
    checkpoint: Checkpoint, tensors: Mapping[str, Tensor], within: str
) -> tuple[Layout, str, int]:
    candidates = _candidates(tensors, within)
    if len(candidates) > 1:
        places = listed((repr(place) for _, place, _ in candidates), limit=6)
        raise CheckpointError(
            f"{checkpoint.name} holds {len(candidates)} Swins, under {places}. Choose one with "
            "prefix."
        )
    if candidates:
        return candidates[0]
    if not (keys := [key for key in tensors if key.startswith(within)]):
        skipped = sorted(skipped_in(checkpoint.content))
        remedy = f" It has a pickled {listed(skipped)}, and code is never loaded; save the model's "
        raise NoSwinError(
            f"{checkpoint.name} holds no tensors."
            + (remedy + "state_dict() instead." if skipped else "")
        )
    guess = " It looks like a ResNet." if any("layer1.0.conv1." in key for key in keys) else ""
    raise NoSwinError(
        f"{checkpoint.name} is not a Swin checkpoint in any known layout: its keys are "
        f"{listed(keys)}.{guess}"
    )


def _flatten_positions(tensors: dict[str, Tensor]) -> tuple[int, int] | None:
    """Bring absolute positions to ``[1, L, C]``. The authors' detector stores ``[1, C, H, W]``."""
    positions = tensors.get("absolute_pos_embed")
    if positions is None or positions.ndim != 4:
        return None
    tensors["absolute_pos_embed"] = positions.flatten(2).transpose(1, 2)
    return positions.shape[2], positions.shape[3]


def _architecture(
    tensors: Mapping[str, Tensor], layout: Layout, version: int, described: str
) -> Architecture:
    try:
        return Architecture.of(tensors)
    except KeyError as error:
        lacking = layout.their_name(error.args[0], version)
        raise CheckpointError(f"{described} is incomplete: it lacks {lacking}.") from None
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise CheckpointError(f"{described} not the shapes of a Swin for images.") from error


def _check_complete(
    tensors: Mapping[str, Tensor], architecture: Architecture, layout: Layout, described: str
) -> None:
    def theirs(keys: list[str]) -> str:
        names = (layout.their_name(key, architecture.version) or key for key in keys)
        return listed(dict.fromkeys(names))

    shapes = architecture.shapes()
    for norm in filter(None, map(_OUTPUT_NORM.fullmatch, tensors)):
        if (stage := int(norm[1])) < len(architecture.depths):
            channels = architecture.embed_dims << stage
            shapes |= {f"norm{stage}.{leaf}": (channels,) for leaf in ("weight", "bias")}
    if missing := [key for key in shapes if key not in tensors]:
        raise CheckpointError(
            f"{described} is incomplete: as a {architecture} it lacks {theirs(missing)}."
        )
    if surplus := [key for key in tensors if key not in shapes]:
        raise CheckpointError(f"{described} a {architecture} has no place for {theirs(surplus)}.")
    for key, shape in shapes.items():
        tensor = tensors[key]
        sizes = zip(shape, tensor.shape, strict=False)
        if tensor.ndim != len(shape) or any(want not in (-1, got) for want, got in sizes):
            raise CheckpointError(
                f"{described} {theirs([key])} has shape {list(tensor.shape)}, where a "
                f"{architecture} needs {list(shape)}."
            )
        if not tensor.is_floating_point():
            raise CheckpointError(f"{described} {theirs([key])} is quantised ({tensor.dtype}).")
        if key.endswith(BIAS_TABLE) and table_window(tensor) is None:
            raise CheckpointError(f"{described} {theirs([key])} is not for a square window.")
