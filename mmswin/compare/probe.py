"""Building a part of a config without weights, and finding out what maps it gives."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from mmengine.logging import MMLogger
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from mmswin.compare.hollow import HollowMode
from mmswin.compare.inference import Size, inference
from mmswin.settings import kind, nested_dicts

_SIDE = 512  # SSD needs that much


class Map(NamedTuple):
    channels: int
    stride: int


@contextmanager
def in_scope(scope: str) -> Iterator[None]:
    """Where types resolve in a toolbox, and its remarks on models never trained go unsaid."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with DefaultScope.overwrite_default_scope(scope), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def loads_weights(part: Mapping[str, Any]) -> bool:
    return any(kind(each).startswith("Pretrained") for each in nested_dicts(part.get("init_cfg")))


def offline(settings: Any) -> Any:
    """A copy of a model's settings that fetches no weights, and needs no process group."""
    settings = copy.deepcopy(settings)
    for part in nested_dicts(settings):
        if loads_weights(part):
            del part["init_cfg"]
        for key in ("pretrained", "teacher_ckpt"):
            if part.get(key):
                part[key] = False if part[key] is True else None
        if kind(part) in ("SyncBN", "MMSyncBN"):
            part["type"] = "BN"
            part.pop("stats_mode", None)
    return settings


def build_empty(settings: Any) -> Any:
    """A module, or a list of them in sequence. The random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        # Some modules read a tensor's values while they are built, and a few a parameter's.
        for emptiness in (partial(torch.device, "meta"), _meta_parameters):
            with suppress(RuntimeError, TypeError), emptiness():
                return MODELS.build(offline(settings))
        return MODELS.build(offline(settings))


def _meta_parameters() -> RemovableHandle:
    def emptied(module: nn.Module, name: str, given: nn.Parameter) -> Any:
        return given if given.is_meta else nn.Parameter(given.to("meta"), given.requires_grad)

    return nn.modules.module.register_module_parameter_registration_hook(emptied)


def input_shape(model: Mapping[str, Any]) -> tuple[int, int, int, int]:
    """Of a batch that the model takes. Some ViTs take one size only."""
    size = model["backbone"].get("img_size") or _SIDE
    height, width = size if isinstance(size, list | tuple) else (size, size)
    return 1, input_channels(model), height, width


def input_channels(model: Mapping[str, Any]) -> int:
    channels = model["backbone"].get("in_channels", 3)
    return channels if isinstance(channels, int) else 3


def maps_of(shape: Sequence[int], *parts: nn.Module) -> list[Map] | None:
    """What modules in sequence give while training; None unless that is a list of maps."""
    model = nn.Sequential(*parts)
    for module in model.modules():  # some give more outputs then
        module.training = not isinstance(module, nn.modules.batchnorm._BatchNorm)
    with torch.random.fork_rng(devices=[]):
        maps = HollowMode().run(model, model, shape)
    if not isinstance(maps, list | tuple) or not all(
        isinstance(each, Tensor) and each.ndim == 4 for each in maps
    ):
        return None
    return [Map(each.shape[1], round(shape[2] / each.shape[2])) for each in maps]


def try_out(settings: Mapping[str, Any]) -> None:
    """Raises if a model's parts do not fit together. Auxiliary heads run too."""
    model, shape = build_empty(settings), input_shape(settings)
    with torch.random.fork_rng(devices=[]), inference(model, Size(shape[3], shape[2])) as infer:

        def run(image: Tensor) -> None:
            infer(image)
            if heads := getattr(model, "auxiliary_head", None):
                maps = model.extract_feat(image)
                for head in heads if isinstance(heads, list | nn.ModuleList) else [heads]:
                    head(maps)

        HollowMode().run(model, run, shape)
