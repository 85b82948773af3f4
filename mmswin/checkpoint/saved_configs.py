"""Backbone arguments from the configs that travel with checkpoints. They are parsed, never run."""

import re
from collections.abc import Mapping
from typing import Any

from mmswin.checkpoint.detect import SwinWeights
from mmswin.settings import nested_dicts, read_settings

# The arguments that change what a backbone computes and leave no trace in its weights.
_ARITHMETIC = (
    *("window_size", "shift_size", "small_map", "pad_after_shift", "pretrained_window_sizes"),
    *("pretrain_img_size", "strides", "qk_scale", "act_cfg", "norm_cfg", "out_indices", "output"),
)
MMPRETRAIN_SCOPES = ("mmpretrain", "mmcls")
_MMPRETRAIN_ARGUMENTS = ("arch", "img_size", "pad_small_map", "stage_cfgs")  # not mmdet's
_TRANSFORMERS_TYPES = ("swin", "swinv2", "donut-swin", "maskformer-swin")
TRANSFORMERS_ACTIVATIONS: dict[str, dict[str, str]] = {
    "gelu": {"type": "GELU"},
    "gelu_pytorch_tanh": {"type": "GELU", "approximate": "tanh"},
    "gelu_new": {"type": "GELU", "approximate": "tanh"},
    "relu": {"type": "ReLU"},
    "silu": {"type": "SiLU"},
    "swish": {"type": "SiLU"},
}
# As the authors, timm and Transformers name their V2 models.
_V2_NAME = re.compile(r"swinv2[_-][\w-]+?[_-]window(\d+)(?:to(\d+))?[_-](\d{2,})(?:to(\d+))?")


def saved_arguments(weights: SwinWeights) -> dict[str, Any]:
    """What the checkpoint's config, or else its name, says about its backbone; often nothing."""
    if (configured := _configured(weights)) or weights.architecture.version == 1:
        return configured
    return _from_v2_name(weights.checkpoint.model_name, len(weights.architecture.depths))


def _configured(weights: SwinWeights) -> dict[str, Any]:
    checkpoint = weights.checkpoint
    if weights.layout.library == "transformers":
        return _from_transformers(checkpoint.config)
    if "architecture" in checkpoint.config:
        return _from_timm(checkpoint.config, len(weights.architecture.depths))
    if weights.layout.library == "openmmlab":
        return _from_mmengine(checkpoint.meta.get("cfg"), weights.prefix)
    return {}


def _from_transformers(config: Mapping[str, Any]) -> dict[str, Any]:
    swins = [part for part in nested_dicts(config) if part.get("model_type") in _TRANSFORMERS_TYPES]
    if len(swins) != 1:
        return {}
    # A saved config may leave out what equals the library's defaults.
    swin = {"window_size": 7, "image_size": 224, "hidden_act": "gelu", **swins[0]}
    activation = str(swin["hidden_act"])
    arguments = {
        "window_size": swin["window_size"],
        "pretrain_img_size": swin["image_size"],
        "act_cfg": TRANSFORMERS_ACTIVATIONS.get(activation, {"type": activation}),
        "norm_cfg": {"type": "LN", "eps": swin.get("layer_norm_eps", 1e-5)},
    }
    if swin["model_type"] == "swinv2":
        arguments["pretrained_window_sizes"] = swin.get("pretrained_window_sizes") or 0
    return arguments


def _from_v2_name(name: str, stages: int) -> dict[str, Any]:
    """Such as ``window12to16_192to256``. A map that is smaller than the window limits it."""
    if not (found := _V2_NAME.search(name)):
        return {}
    window, later_window, size, later_size = found.groups()

    def windows(window: str, size: str) -> tuple[int, ...]:
        return tuple(min(int(window), int(size) // 4 >> stage) for stage in range(stages))

    return {
        "window_size": windows(later_window or window, later_size or size),
        "pretrained_window_sizes": windows(window, size) if later_window else 0,
    }


def _from_timm(config: Mapping[str, Any], stages: int) -> dict[str, Any]:
    arguments = _from_v2_name(str(config["architecture"]), stages)
    changed = config.get("model_args")
    for key in ("window_size", "pretrained_window_sizes"):
        if isinstance(changed, Mapping) and key in changed:
            arguments[key] = changed[key]
    return arguments


def _from_mmengine(text: Any, prefix: str) -> dict[str, Any]:
    node: Any = read_settings(text)
    scope = node.get("default_scope")
    for part in ("model", *prefix.removeprefix("module.").split(".")[:-1]):
        node = node.get(part)
        if not isinstance(node, dict):
            return {}
        scope = node.get("_scope_", scope)
    kind = str(node.get("type"))
    library = kind.partition(".")[0] if "." in kind else scope
    arguments = {key: node[key] for key in _ARITHMETIC if node.get(key) is not None}
    if library == "mmswin":
        arguments.setdefault("small_map", "shift")
    elif library in MMPRETRAIN_SCOPES or not node.keys().isdisjoint(_MMPRETRAIN_ARGUMENTS):
        # A setting in stage_cfgs, or in its block_cfgs, overrides the backbone's.
        pads = [part["pad_small_map"] for part in nested_dicts(node) if "pad_small_map" in part]
        arguments.setdefault("small_map", "shift" if pads and pads[-1] else "shrink")
        if "img_size" in node:
            arguments["pretrain_img_size"] = node["img_size"]
    if kind.endswith(("SwinTransformerV2", "EquivariantSwinV2")):
        arguments = {"window_size": 8, "pretrained_window_sizes": 0, **arguments}
    return arguments
