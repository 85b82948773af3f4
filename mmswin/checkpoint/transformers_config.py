"""The ``config.json`` that lets Transformers open converted weights."""

from collections.abc import Mapping
from typing import Any

from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.saved_configs import TRANSFORMERS_ACTIVATIONS, saved_arguments
from mmswin.checkpoint.settings import per_stage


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
        "image_size": _image_size(weights, arguments, windows[-1]),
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


def _image_size(weights: SwinWeights, arguments: Mapping[str, Any], last_window: int) -> Any:
    """The stated size; failing that, the smallest at which the last stage shifts as it did."""
    known = {**saved_arguments(weights), **arguments}
    matters = weights.architecture.use_abs_pos_embed or weights.layout.library == "transformers"
    if matters and "pretrain_img_size" in known:
        return known["pretrain_img_size"]
    stride = weights.architecture.patch_size[0] << (len(weights.architecture.depths) - 1)
    return stride * last_window * (1 if "small_map" in arguments else 2)


def _labels(weights: SwinWeights) -> dict[str, str]:
    count = len(weights.head["head.weight"])
    known = weights.checkpoint.config.get("id2label")
    if isinstance(known, dict) and len(known) == count:
        return known
    return {str(index): f"LABEL_{index}" for index in range(count)}
