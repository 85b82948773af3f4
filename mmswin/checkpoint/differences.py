"""Where another library cannot hold a Swin, and where it computes something else with it."""

from collections.abc import Mapping
from typing import Any

from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.formats.table import Layout
from mmswin.checkpoint.transformers_config import fixed_windows_notice

_SMALL_MAPS = {
    "shift": "pads the map and still shifts",
    "shrink": "shrinks the window to the shorter side and does not shift",
    "shrink_axis": "shrinks the window and does not shift, for each axis",
    "unshift_axis": "pads the map and does not shift, for each axis",
}
_NOT_IN_WEIGHTS = ("shift_size", "strides", "qk_scale", "act_cfg", "norm_cfg")


def keeps_output_norms(weights: SwinWeights, target: Layout) -> bool:
    """Whether the converted model is a feature pyramid with a norm on each output."""
    name = target.their_name("norm0.weight", weights.architecture.version)
    return weights.is_pyramid and name is not None


def obstacle(weights: SwinWeights, arguments: Mapping[str, Any], target: Layout) -> str | None:
    """Why the target library cannot build this model at all, if it cannot."""
    architecture, library = weights.architecture, target.library
    lacks_positions = library in ("timm", "torchvision") or (
        library == "transformers" and architecture.version == 2
    )
    if architecture.use_abs_pos_embed and lacks_positions:
        return "it has absolute positions"
    if not architecture.patch_norm and library != "openmmlab":
        return "its patch merging has no norm"
    if library == "torchvision" and (architecture.in_channels != 3 or not architecture.qkv_bias):
        return "it has no qkv bias" if architecture.in_channels == 3 else "its input is not RGB"
    one_window = library in ("torchvision", "transformers") and architecture.version == 1
    if one_window and isinstance(arguments["window_size"], tuple):
        return f"its stages have different windows, {arguments['window_size']}"
    return None


def differences(weights: SwinWeights, arguments: Mapping[str, Any], target: Layout) -> list[str]:
    """A sentence for each way in which the target's features can differ from the source's."""
    source, version, name = weights.layout, weights.architecture.version, target.title
    is_pyramid = keeps_output_norms(weights, target)
    if source.library == target.library == "transformers" and weights.checkpoint.config:
        return []  # the config goes along
    sentences = []
    ours = arguments.get("small_map", "shift")
    theirs = "shift" if is_pyramid else target.classifier_small_map
    if target.library == "openmmlab" and version == 1 and ours != "shift":
        name, theirs = "mmdet or mmseg", "shift"
    if target.title == "mmpretrain" and ours == "shift":
        sentences.append("mmpretrain needs pad_small_map=True to treat small maps alike.")
    elif ours != theirs:
        sentences.append(
            f"Where a map is no larger than the window, {name} {_SMALL_MAPS[theirs]}; the source "
            f"{_SMALL_MAPS[ours]}."
        )
    if arguments.get("pad_after_shift", False) != target.pad_after_shift:
        first, second = ("shifts", "pads") if target.pad_after_shift else ("pads", "shifts")
        sentences.append(
            f"Where a map is not a whole number of windows, {name} {first} and then {second}; the "
            f"source {second} first."
        )
    if (source.library == "torchvision") != (target.library == "torchvision"):
        sentences.append(
            "Where an image is not a whole number of patches, torchvision crops it and the others "
            "pad it or refuse it."
        )
    if weights.is_pyramid and not is_pyramid:
        sentences.append(f"The source normalises each output; {name} can only normalise the last.")
    if version == 2 and target.library == "transformers":
        sentences.append(fixed_windows_notice(weights, arguments))
    if version == 2 and target.library == "microsoft" and is_pyramid:
        sentences.append("The authors' detector and segmentor have no Swin V2.")
    if isinstance(windows := arguments["window_size"], tuple) and target.library == "torchvision":
        sentences.append(f"torchvision has one window, {max(windows)}; the source has {windows}.")
    if unusual := [f"{key}={arguments[key]!r}" for key in _NOT_IN_WEIGHTS if key in arguments]:
        sentences.append(f"The source has {', '.join(unusual)}, which weights do not carry.")
    scales = arguments.get("pretrained_window_sizes")
    if scales not in (None, 0, ...) and target.library not in ("torchvision", "transformers"):
        sentences.append(
            f"Unless it is built with pretrained_window_sizes={scales}, {name} differs."
        )
    return sentences
