"""timm's ResNets and ResNeXts in a toolbox's backbone.

The plain ones have the toolboxes' names already. The C, D and S kinds name their stem differently,
and where a block strides, or whether it blurs first, shows in no tensor at all.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from mmswin.checkpoint.read import Checkpoint, flatten
from mmswin.settings import Settings, kind

_TIMM_STEM = ("conv1.0", "conv1.1", "conv1.3", "conv1.4", "conv1.6", "bn1")
_DEEP_STEM_ENDS = ("conv1.6.weight", "stem.6.weight", "stem.2.conv.weight")
_SHORTCUT = "layer1.0.downsample"
_PLAIN_TYPES = ("ResNet", "ResNetV1c", "ResNetV1d", "ResNeXt")
_BLOCK = re.compile(r"layer[1-4]\.\d+(?=\.conv1\.weight)")


def is_resnet(backbone: nn.Module) -> bool:
    return all(hasattr(backbone, name) for name in ("deep_stem", "style", "layer1"))


def backbone_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """What mmengine offers a backbone whose ``init_cfg`` names this checkpoint."""
    saved = flatten(checkpoint.content.get("state_dict", checkpoint.content))
    return {key.removeprefix("module."): tensor for key, tensor in saved.items()}


def arguments_for(tensors: Mapping[str, Tensor]) -> Settings:
    """What the shapes show of a ResNet's arguments; nothing for any other model."""
    if (middle := tensors.get("layer1.0.conv2.weight")) is None:
        return {}
    blocks = sum(bool(_BLOCK.match(key)) for key in tensors)
    found: Settings = {"depth": 2 + blocks * (2 + ("layer1.0.conv3.weight" in tensors))}
    if (groups := middle.shape[0] // middle.shape[1]) > 1:
        found["groups"] = groups
    stem = next((tensors[key] for key in _DEEP_STEM_ENDS if key in tensors), None)
    found["deep_stem"] = stem is not None
    if stem is not None:
        found["stem_channels"] = len(stem)
    return found | {"avg_down": "layer2.0.downsample.2.weight" in tensors}


def fit_settings(backbone: Settings, checkpoint: Checkpoint) -> None:
    """Give a ResNet's config the stem, shortcuts and strides that the weights were trained with."""
    found = arguments_for(backbone_tensors(checkpoint))
    if not found or kind(backbone) not in _PLAIN_TYPES:
        return
    backbone["type"] = re.sub("V1[cd]$", "", backbone["type"])
    for name in ("deep_stem", "avg_down"):
        if found[name] or name in backbone:
            backbone[name] = found[name]
    if found["deep_stem"]:
        backbone["stem_channels"] = found["stem_channels"]
    if "style" in backbone and _timm_name(checkpoint.config):
        backbone["style"] = "pytorch"


def rename(tensors: dict[str, Any], prefix: str, backbone: nn.Module) -> None:
    """Give the tensors under ``prefix`` the names that this ResNet has for them, in place."""
    layers = list(dict.fromkeys(key.rpartition(".")[0] for key in backbone.state_dict()))
    if "fc" not in layers:  # the classifier, of which mmengine would warn
        for leaf in ("weight", "bias"):
            tensors.pop(f"{prefix}fc.{leaf}", None)
    names: dict[str, str] = {}
    if f"{prefix}{_DEEP_STEM_ENDS[0]}" in tensors:
        stem = [layer for layer in layers if layer.startswith("stem.")]
        names |= dict(zip(_TIMM_STEM, stem, strict=False))
        # mmpretrain leaves out the pooling of a shortcut that does not shrink.
        if f"{prefix}{_SHORTCUT}.2.weight" in tensors and f"{_SHORTCUT}.0" in layers:
            names |= {f"{_SHORTCUT}.{n + 1}": f"{_SHORTCUT}.{n}" for n in (0, 1)}
    for old, new in names.items():
        for key in [key for key in tensors if key.rpartition(".")[0] == prefix + old]:
            tensors[f"{prefix}{new}.{key.rpartition('.')[2]}"] = tensors.pop(key)


def hidden_misfit(backbone: Any, config: Mapping[str, Any]) -> str | None:
    """Why weights that fit by shape would compute something else, by their source's ``config``."""
    name = _timm_name(config)
    if re.search(r"resnex?t(blur|aa)", name):
        return f"{name} smooths its maps before each stride, as no toolbox's ResNet does"
    if name and backbone.style != "pytorch" and hasattr(backbone.layer1[0], "conv3"):
        return (
            f"{name} strides in its 3x3 convolutions. Give the backbone style='pytorch', and the "
            "data preprocessor ImageNet's mean and std, in RGB order"
        )
    return None


def _timm_name(config: Mapping[str, Any]) -> str:
    return str(config.get("architecture") or "")
