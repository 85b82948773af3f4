"""The backbone arguments that reproduce the model a checkpoint came from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from mmswin.checkpoint import buffers
from mmswin.checkpoint.architecture import BIAS_TABLE, table_window
from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.saved_configs import saved_arguments
from mmswin.errors import ArgumentError, CheckpointError

PerStage = tuple[int, ...]

# Left out of a config when they have these values.
_DEFAULTS = {
    "mlp_ratio": 4,
    "patch_size": 4,
    "in_channels": 3,
    "qkv_bias": True,
    "patch_norm": True,
    "use_abs_pos_embed": False,
    "pretrained_window_sizes": 0,
    "small_map": "shift",
    "pad_after_shift": False,
    "act_cfg": {"type": "GELU"},
    "norm_cfg": {"type": "LN", "eps": 1e-5},
}
# The released V2 models, whose weights do not show their windows. A name gives only the largest.
_RELEASED_WINDOWS = {
    "window8_256": ((8,), (0,)),
    "window16_256": ((16, 16, 16, 8), (0,)),
    "window12_192": ((12, 12, 12, 6), (0,)),
    "window12to16_192to256": ((16, 16, 16, 8), (12, 12, 12, 6)),
    "window12to24_192to384": ((24, 24, 24, 12), (12, 12, 12, 6)),
}


def window_advice(*, as_options: bool = False) -> str:
    """A line for each released name, with arguments for Python or options for the command line."""

    def spelled(name: str, values: tuple[int, ...]) -> str:
        if as_options:
            return f"--{name.replace('_', '-')} {','.join(map(str, values))}"
        return f"{name}={values if len(values) > 1 else values[0]}"

    lines = ["Released models need, by their names:"]
    for model, (windows, before) in _RELEASED_WINDOWS.items():
        needed = spelled("window_size", windows), spelled("pretrained_window_sizes", before)
        lines.append(f"  {model}: {(' ' if as_options else ', ').join(needed)}")
    return "\n".join(lines)


_UNKNOWABLE = {
    "window_size": f"Swin V2's weights fit any window. {window_advice()}",
    "pretrained_window_sizes": f"0 if they were trained in one window only. {window_advice()}",
    "pretrain_img_size": "its absolute positions are not for a square image.",
    "act_cfg": "its config names an activation that is not one of torch's.",
    "norm_cfg": "its config names a norm other than LayerNorm.",
}


def backbone_arguments(weights: SwinWeights, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """``infer_arguments``, asking by name for whatever neither the file nor ``overrides`` gives."""
    arguments = infer_arguments(weights, overrides)
    for name in unknown_arguments(arguments):
        raise CheckpointError(
            f"{weights.checkpoint.name} does not show its {name}, so pass it: {_UNKNOWABLE[name]}"
        )
    # Stated, since a backbone under mmpretrain's scope warns about an unset one.
    return {"out_indices": tuple(range(len(weights.architecture.depths))), **arguments}


def unknown_arguments(arguments: Mapping[str, Any]) -> list[str]:
    return [name for name in _UNKNOWABLE if arguments.get(name) is ...]


def infer_arguments(weights: SwinWeights, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that differ from the defaults, with ``...`` for those that cannot be known."""
    architecture, layout = weights.architecture, weights.layout
    saved = saved_arguments(weights)
    arguments: dict[str, Any] = architecture._asdict()
    del arguments["version"]
    arguments["patch_size"] = _compact(architecture.patch_size)
    arguments["small_map"] = "shift" if weights.is_pyramid else layout.classifier_small_map
    arguments["pad_after_shift"] = layout.pad_after_shift
    arguments |= {name: saved[name] for name in ("small_map", "pad_after_shift") if name in saved}
    arguments |= {name: saved[name] for name in ("strides", "qk_scale") if name in saved}
    arguments |= _windows(weights, saved, overrides) | _layers(saved) | _outputs(weights, saved)
    if architecture.use_abs_pos_embed:
        grid = position_grid(weights)
        sides = zip(grid or (), architecture.patch_size, strict=False)
        arguments["pretrain_img_size"] = _compact([a * b for a, b in sides]) if grid else ...
    changed = {name: value for name, value in arguments.items() if value != _DEFAULTS.get(name)}
    return {**changed, **overrides}


def trained_windows(weights: SwinWeights) -> PerStage | None:
    """The window of each stage, if the file shows it."""
    stages = range(len(weights.architecture.depths))
    if weights.architecture.version == 1:
        tables = (
            weights.parameters[f"stages.{i}.blocks.0.attn.w_msa.{BIAS_TABLE}"] for i in stages
        )
        return _complete([table_window(table) for table in tables])
    if shown := _complete([buffers.window_shown(weights.buffers, stage) for stage in stages]):
        return shown
    saved = saved_arguments(weights)
    if "window_size" not in saved:
        return None
    windows = _saved_per_stage(weights, saved, "window_size")
    return tuple(map(min, windows, _fixed_maps(weights, saved) or windows))


def offset_scales(weights: SwinWeights) -> PerStage | None:
    """For V2, the window that each stage's offsets were scaled by, if the file shows it."""
    stages = range(len(weights.architecture.depths))
    if shown := _complete([buffers.pretrained_window_shown(weights.buffers, i) for i in stages]):
        return shown
    windows, saved = trained_windows(weights), saved_arguments(weights)
    if not windows or "pretrained_window_sizes" not in saved:
        return None
    before = _saved_per_stage(weights, saved, "pretrained_window_sizes")
    return tuple(earlier or window for earlier, window in zip(before, windows, strict=True))


def position_grid(weights: SwinWeights) -> tuple[int, int] | None:
    """The rows and columns of the absolute positions, if they can be told."""
    if weights.position_grid:
        return weights.position_grid
    count = weights.parameters["absolute_pos_embed"].shape[1]
    side = math.isqrt(count)
    grids = [_saved_grid(weights, saved_arguments(weights)), (side, side)]
    return next((grid for grid in grids if grid and grid[0] * grid[1] == count), None)


def per_stage(name: str, value: Any, stages: int) -> PerStage:
    values = tuple(value) if isinstance(value, list | tuple) else (value,) * stages
    if len(values) != stages or not all(type(item) is int and item >= 0 for item in values):
        raise ArgumentError(f"{name} must be one whole number, or {stages} of them; got {value!r}.")
    return values


def _saved_per_stage(weights: SwinWeights, saved: Mapping[str, Any], name: str) -> PerStage:
    """A config may list more stages than were built."""
    stages, value = len(weights.architecture.depths), saved[name]
    value = value[:stages] if isinstance(value, list | tuple) else value
    return per_stage(f"{name} in the config of {weights.checkpoint.name}", value, stages)


def _saved_grid(weights: SwinWeights, saved: Mapping[str, Any]) -> tuple[int, int] | None:
    if "pretrain_img_size" not in saved:
        return None
    name = f"The image size in the config of {weights.checkpoint.name}"
    height, width = per_stage(name, saved["pretrain_img_size"], 2)
    rows, columns = weights.architecture.patch_size
    return height // rows, width // columns


def _fixed_maps(weights: SwinWeights, saved: Mapping[str, Any]) -> PerStage | None:
    """The map sizes by which Transformers' V2 fixes its windows and shifts, whatever the input."""
    if (weights.layout.library, weights.architecture.version) != ("transformers", 2):
        return None
    grid = _saved_grid(weights, saved)
    return grid and tuple(grid[0] >> stage for stage in range(len(weights.architecture.depths)))


def _windows(
    weights: SwinWeights, saved: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    stages, trained = len(weights.architecture.depths), trained_windows(weights)
    windows, is_v2 = trained, weights.architecture.version == 2
    if "window_size" in overrides:
        windows = per_stage("window_size", overrides["window_size"], stages)
    if windows is None:
        return {"window_size": ..., **({"pretrained_window_sizes": ...} if is_v2 else {})}
    arguments: dict[str, Any] = {"window_size": _compact(windows)}
    if is_v2:
        scales = offset_scales(weights)
        explicit = saved.get("pretrained_window_sizes", 0)
        is_explicit = any(explicit) if isinstance(explicit, list | tuple) else bool(explicit)
        if scales != windows or is_explicit:
            arguments["pretrained_window_sizes"] = _compact(scales) if scales else ...
    if windows == trained and "shift_size" in saved:
        arguments["shift_size"] = _compact(_saved_per_stage(weights, saved, "shift_size"))
    if windows == trained and (maps := _fixed_maps(weights, saved)):
        shifts = [w // 2 if size > w else 0 for w, size in zip(windows, maps, strict=True)]
        arguments |= {"shift_size": _compact(shifts), "small_map": "shift"}
    return arguments


def _layers(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The norm and activation. A file may only choose among torch's: a type names code to run."""
    arguments: dict[str, Any] = {}
    if (activation := saved.get("act_cfg")) is not None:
        kind = activation.get("type") if isinstance(activation, dict) else None
        arguments["act_cfg"] = activation if kind in nn.modules.activation.__all__ else ...
    if (norm := saved.get("norm_cfg")) is not None:
        is_layer_norm = isinstance(norm, dict) and norm.get("type") == "LN"
        arguments["norm_cfg"] = (
            {"type": "LN", "eps": norm.get("eps", 1e-5)} if is_layer_norm else ...
        )
    return arguments


def _outputs(weights: SwinWeights, saved: Mapping[str, Any]) -> dict[str, Any]:
    normed = weights.normed_stages
    if len(normed) == len(weights.architecture.depths):
        return {}
    if not weights.is_pyramid:
        return {"norm_indices": normed}
    outputs = saved.get("out_indices")
    # Negative ones count from a last stage that may not have been built, and so not saved.
    if isinstance(outputs, list | tuple) and all(type(i) is int and i >= 0 for i in outputs):
        return {"out_indices": tuple(outputs), "norm_indices": normed}
    return {"out_indices": normed}


def _complete(values: Sequence[int | None]) -> PerStage | None:
    known = tuple(value for value in values if value)
    return known if len(known) == len(values) else None


def _compact(values: Sequence[int]) -> int | PerStage:
    return values[0] if len(set(values)) == 1 else tuple(values)
