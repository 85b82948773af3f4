"""The ``config.json`` that lets Transformers open converted weights."""

from collections.abc import Mapping
from typing import Any

from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.saved_configs import TRANSFORMERS_ACTIVATIONS, saved_arguments
from mmswin.checkpoint.settings import PerStage, per_stage


def transformers_config(
    weights: SwinWeights, arguments: Mapping[str, Any], *, is_backbone: bool
) -> dict[str, Any]:
    architecture = weights.architecture
    stages = len(architecture.depths)
    windows = per_stage("window_size", arguments["window_size"], stages)
    family = "Swin" if architecture.version == 1 else "Swinv2"
    kind = "Backbone" if is_backbone else "ForImageClassification" if weights.head else "Model"
    activations = TRANSFORMERS_ACTIVATIONS.items()
    config = {
        "model_type": family.lower(),
        "architectures": [family + kind],
        "image_size": _image_size(weights, arguments, windows),
        "patch_size": arguments.get("patch_size", 4),
        "num_channels": architecture.in_channels,
        "embed_dim": architecture.embed_dims,
        "depths": architecture.depths,
        "num_heads": architecture.num_heads,
        "window_size": max(windows),
        "mlp_ratio": float(architecture.mlp_ratio),
        "qkv_bias": architecture.qkv_bias,
        "use_absolute_embeddings": architecture.use_abs_pos_embed,
        "hidden_act": next((k for k, v in activations if v == arguments.get("act_cfg")), "gelu"),
        "layer_norm_eps": arguments.get("norm_cfg", {}).get("eps", 1e-5),
    }
    if architecture.version == 2:
        scales = arguments.get("pretrained_window_sizes", 0)
        config["pretrained_window_sizes"] = per_stage("pretrained_window_sizes", scales, stages)
    if is_backbone:
        config["out_features"] = [f"stage{stage + 1}" for stage in weights.normed_stages]
    elif weights.head:
        config["id2label"] = _labels(weights)
    return config


def fixed_windows_notice(weights: SwinWeights, arguments: Mapping[str, Any]) -> str:
    """What follows from the ``image_size`` of a V2, which Transformers applies to every input."""
    architecture = weights.architecture
    windows = per_stage("window_size", arguments["window_size"], len(architecture.depths))
    size = _image_size(weights, arguments, windows)
    side = per_stage("image_size", size, 2)[0] // architecture.patch_size[0]
    fixed = tuple(min(max(windows), side >> stage) for stage in range(len(windows)))
    notice = (
        f"With image_size={size} in config.json, Transformers fixes the windows at {fixed} and "
        "the shifts as for that size, whatever the input's size."
    )
    if fixed != windows:
        return f"{notice} The source has windows of {windows}, so every input differs."
    notice += " Inputs of another size can differ."
    if len(windows) > 1 and windows[-1] == max(windows) > 8:
        halved = ",".join(map(str, (*windows[:-1], windows[-1] // 2)))
        notice += f" A released model with this window needs --window-size {halved}."
    return notice


def _image_size(weights: SwinWeights, arguments: Mapping[str, Any], windows: PerStage) -> Any:
    """The stated size; failing that, the smallest at which the last stage acts as it did."""
    known = {**saved_arguments(weights), **arguments}
    matters = weights.architecture.use_abs_pos_embed or weights.layout.library == "transformers"
    if matters and "pretrain_img_size" in known:
        return known["pretrain_img_size"]
    stride = weights.architecture.patch_size[0] << (len(weights.architecture.depths) - 1)
    # The config has one window. Only a map of that size gives the last stage a smaller one.
    is_one_window = "small_map" in arguments or windows[-1] < max(windows)
    return stride * windows[-1] * (1 if is_one_window else 2)


def _labels(weights: SwinWeights) -> dict[str, str]:
    count = len(weights.head["head.weight"])
    known = weights.checkpoint.config.get("id2label")
    if isinstance(known, dict) and len(known) == count:
        return known
    return {str(index): f"LABEL_{index}" for index in range(count)}
