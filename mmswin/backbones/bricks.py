"""Norms and activations from ``norm_cfg`` and ``act_cfg``, with or without mmcv."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS
from torch import nn

from mmswin.errors import ArgumentError

_CHANNELS_FIRST_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm)
_CHANNELS_FIRST_NAMES = ("BN", "SyncBN", "GN", "IN", "LN2d")


def build_norm(norm_cfg: Mapping[str, Any], channels: int) -> nn.Module:
    """A norm over the last axis."""
    kind, options = _split("norm_cfg", norm_cfg)
    if not str(kind).startswith(_CHANNELS_FIRST_NAMES):
        layer = nn.LayerNorm if kind == "LN" else _find("norm_cfg", kind)
        if not issubclass(layer, _CHANNELS_FIRST_NORMS):
            trainable = options.pop("requires_grad", True)
            return layer(channels, **{"eps": 1e-5, **options}).requires_grad_(trainable)
    raise ArgumentError(
        f"norm_cfg={dict(norm_cfg)} normalises channels-first maps, but Swin's tokens are "
        "channels-last. Use dict(type='LN'). If it is left from a ResNet, add _delete_=True to the "
        "backbone's dict."
    )


def build_activation(act_cfg: Mapping[str, Any]) -> nn.Module:
    kind, options = _split("act_cfg", act_cfg)
    return _find("act_cfg", kind)(**options)


def _split(name: str, cfg: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(cfg, Mapping) or "type" not in cfg:
        raise ArgumentError(f"{name} must be a dict with a 'type'; got {cfg!r}.")
    options = dict(cfg)
    return options.pop("type"), options


def _find(name: str, kind: Any) -> Any:
    """The class behind a type: the current toolbox's if it has registered one, else torch's."""
    if isinstance(kind, type):
        return kind
    with MODELS.switch_scope_and_registry(None) as registry:
        found = registry.get(kind) or getattr(nn, kind, None)
    if not isinstance(found, type):
        raise ArgumentError(
            f"{name} names {kind!r}, which is neither a registered layer nor a class in torch.nn."
        )
    return found
