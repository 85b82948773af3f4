"""Writing a checkpoint's Swin in another library's layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mmswin.checkpoint import settings, write
from mmswin.checkpoint.buffers import make_buffers
from mmswin.checkpoint.detect import SwinWeights, find_swin
from mmswin.checkpoint.differences import differences, keeps_output_norms, obstacle
from mmswin.checkpoint.formats import LAYOUTS, MMPRETRAIN_V2
from mmswin.checkpoint.formats.table import Layout
from mmswin.checkpoint.read import SUFFIXES, Source, read_checkpoint
from mmswin.checkpoint.transformers_config import transformers_config
from mmswin.checkpoint.unpickling import is_portable
from mmswin.errors import ArgumentError, CheckpointError, require_choice

_TARGETS = {layout.library: layout for layout in reversed(LAYOUTS)}
# These two have the same necks and heads, so a whole model can move between them.
_WHOLE_MODELS = ("openmmlab", "microsoft")
_TRAINING_STATE = ("optimizer", "param_schedulers", "lr_scheduler", "message_hub", "ema_state_dict")


class Conversion(NamedTuple):
    """What a conversion did."""

    weights: SwinWeights
    layout: Layout
    written: int  # tensors
    dropped: list[str]
    lacking: list[str]  # what the target's class has and the source does not
    differences: list[str]


def convert(
    source: Source,
    destination: Source,
    to: str,
    *,
    prefix: str | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Conversion:
    """Write ``source`` for the library ``to``. ``overrides`` are windows that V2 does not show."""
    require_choice("--to", to, sorted(_TARGETS))
    destination = Path(destination).expanduser()
    is_folder = destination.suffix not in SUFFIXES or destination.is_dir()
    if is_folder and to != "transformers":
        raise ArgumentError(f"{destination} must be a file name ending in .pth or .safetensors.")
    weights = find_swin(read_checkpoint(source), prefix)
    version = weights.architecture.version
    layout = MMPRETRAIN_V2 if (to, version) == ("openmmlab", 2) else _TARGETS[to]
    arguments = _arguments(weights, overrides, needs_window=to not in ("timm", "openmmlab"))
    if reason := obstacle(weights, arguments, layout):
        raise CheckpointError(
            f"{weights.checkpoint.name} cannot be converted: {reason}, which {layout.title}'s Swin "
            f"V{version} does not support. --to openmmlab takes any Swin."
        )

    ours, dropped = _tensors(weights, arguments, layout)
    theirs, _ = layout.write(ours, version)
    others, left_out = _rest_of_model(weights, layout)
    tensors = write.standalone(_placed(theirs, _prefix(weights, layout)) | others)
    dropped += left_out + [key for key in _TRAINING_STATE if key in weights.checkpoint.content]

    if is_folder:
        config = transformers_config(
            weights, arguments, is_backbone=keeps_output_norms(weights, layout)
        )
        files = {
            destination / "model.safetensors": write.safetensors_file(tensors),
            destination / "config.json": write.json_file(config),
        }
    elif destination.suffix == ".safetensors":
        files = {destination: write.safetensors_file(tensors)}
    else:
        files = {destination: write.torch_file(_wrapped(tensors, weights, layout))}
    if weights.checkpoint.meta and (is_folder or not _keeps_meta(weights, layout, destination)):
        dropped.append("meta (class names, config)")
    write.write_files(files, weights.checkpoint.parts, overwrite)
    lacking = _lacking(weights, ours, layout)
    found = differences(weights, arguments, layout)
    return Conversion(weights, layout, len(tensors), dropped, lacking, found)


def _arguments(
    weights: SwinWeights, overrides: Mapping[str, Any], *, needs_window: bool
) -> dict[str, Any]:
    name, stages = weights.checkpoint.name, len(weights.architecture.depths)
    if overrides and weights.architecture.version == 1:
        raise ArgumentError(f"{name} is Swin V1, whose tables fix its window. Leave windows out.")
    for key, value in overrides.items():
        if 0 in settings.per_stage(key, value, stages) and key == "window_size":
            raise ArgumentError(f"window_size must be at least 1; got {value!r}.")
    arguments = settings.infer_arguments(weights, overrides)
    unknown = settings.unknown_arguments(arguments)
    if needs_window and "window_size" in unknown:
        raise CheckpointError(
            f"{name} does not show its window, so give --window-size. "
            + settings.window_advice(as_options=True)
        )
    if "pretrained_window_sizes" in unknown and (needs_window or "window_size" in overrides):
        raise CheckpointError(
            f"{name} does not show the window that it was first trained in, so give "
            "--pretrained-window-sizes: 0 if it had only one. "
            + settings.window_advice(as_options=True)
        )
    if needs_window and unknown:
        raise CheckpointError(f"{name} does not show its {unknown[0]}. Use --to openmmlab.")
    return arguments


def _tensors(
    weights: SwinWeights, arguments: Mapping[str, Any], layout: Layout
) -> tuple[dict[str, Tensor], list[str]]:
    """What to write, under our names, and the norms that have no place."""
    tensors = weights.parameters | weights.final_norm | weights.head
    is_pyramid, dropped = keeps_output_norms(weights, layout), []
    if not is_pyramid and layout.library != "openmmlab":
        last = len(weights.architecture.depths) - 1
        for stage in weights.normed_stages:
            norm = {
                f"norm.{leaf}": tensors.pop(f"norm{stage}.{leaf}") for leaf in ("weight", "bias")
            }
            if stage == last:
                tensors |= norm
            else:
                dropped.append(f"norm{stage}")
    if layout.library == "microsoft" and is_pyramid and "absolute_pos_embed" in tensors:
        grid = settings.position_grid(weights)
        tensors["absolute_pos_embed"] = tensors["absolute_pos_embed"].mT.unflatten(2, grid)
    return tensors | _buffers(weights, arguments, layout), dropped


def _buffers(
    weights: SwinWeights, arguments: Mapping[str, Any], layout: Layout
) -> dict[str, Tensor]:
    """The derived buffers that the library keeps in its state dict."""
    architecture, library = weights.architecture, layout.library
    keeps_none = library == "timm" or (library, architecture.version) == ("transformers", 2)
    if keeps_none or ... in (arguments["window_size"], arguments.get("pretrained_window_sizes")):
        return {}
    stages = len(architecture.depths)
    windows = settings.per_stage("window_size", arguments["window_size"], stages)
    scales = None
    if architecture.version == 2:
        given = arguments.get("pretrained_window_sizes", 0)
        before = settings.per_stage("pretrained_window_sizes", given, stages)
        scales = [earlier or window for earlier, window in zip(before, windows, strict=True)]
    if library == "torchvision":
        windows = (max(windows),) * stages
    buffers = make_buffers(architecture.depths, windows, scales)
    if library == "microsoft":  # the masks depend on the image size, so they cannot be made
        buffers |= {key: mask for key, mask in weights.buffers.items() if key.endswith("mask")}
    return buffers


def _prefix(weights: SwinWeights, layout: Layout) -> str:
    if layout.library == "transformers" and weights.head:
        return "swin." if weights.architecture.version == 1 else "swinv2."
    return "backbone." if _is_openmmlab_style(weights, layout) else ""


def _is_openmmlab_style(weights: SwinWeights, layout: Layout) -> bool:
    """The authors' detector and segmentor are forks of mmdet and mmseg, and save as they do."""
    return layout.library == "openmmlab" or (layout.library == "microsoft" and weights.is_pyramid)


def _placed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key[3:] if key[:3] == "../" else prefix + key: tensors[key] for key in tensors}


def _rest_of_model(weights: SwinWeights, layout: Layout) -> tuple[dict[str, Tensor], list[str]]:
    """The neck and heads if they can go along, and the names of the modules that cannot."""
    around = weights.prefix.removesuffix("backbone.")
    is_whole = weights.layout.library in _WHOLE_MODELS and around != weights.prefix
    kept, dropped = {}, []
    for key, tensor in weights.others.items():
        if is_whole and _is_openmmlab_style(weights, layout) and key.startswith(around):
            kept[key.removeprefix(around)] = tensor
        else:
            dropped.append(key)
    return kept, [weights.name_modules(dropped)] if dropped else []


def _keeps_meta(weights: SwinWeights, layout: Layout, destination: Path) -> bool:
    return _is_openmmlab_style(weights, layout) and destination.suffix != ".safetensors"


def _wrapped(tensors: dict[str, Tensor], weights: SwinWeights, layout: Layout) -> dict[str, Any]:
    if _is_openmmlab_style(weights, layout):
        meta = {key: item for key, item in weights.checkpoint.meta.items() if is_portable(item)}
        return {"meta": meta, "state_dict": tensors}
    return {"model": tensors} if layout.library == "microsoft" else tensors


def _lacking(weights: SwinWeights, tensors: Mapping[str, Tensor], layout: Layout) -> list[str]:
    if keeps_output_norms(weights, layout) or layout.library == "openmmlab":
        return []
    lacking = [] if "norm.weight" in tensors else ["the final norm"]
    if not weights.head and layout.library != "transformers":
        lacking.append("the classifier's head")
    if layout.library == "microsoft" and not any(key.endswith("attn_mask") for key in tensors):
        lacking.append("attn_mask, which the class computes")
    return lacking
