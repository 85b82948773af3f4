"""Building a part of a config without weights, to find what maps it gives or why it fails."""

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
from mmengine.utils.dl_utils import is_norm
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from mmswin.compare.forward import Size, inference
from mmswin.compare.shapes import ShapeMode
from mmswin.errors import ConfigError, MMSwinError
from mmswin.settings import kind, nested_dicts
from mmswin.wording import first_line

_SIDE = 512  # SSD needs that much


class Map(NamedTuple):
    channels: int
    stride: int


class CannotSwapError(ConfigError):
    """A config that cannot take another backbone. The message is a clause that says why."""


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(first_line(error).split()).rstrip('.')}"


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Turn a toolbox's failure inside into a refusal with this reason."""
    try:
        yield
    except MMSwinError:
        raise
    except Exception as error:
        raise CannotSwapError(f"{reason} ({cause_of(error)})") from error


@contextmanager
def in_scope(scope: str) -> Iterator[None]:
    """Resolve types in a toolbox, and silence its warnings about a model that will not train."""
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
    """Build a module, or a list of them in sequence, without weights or use of the random state."""
    with torch.random.fork_rng(devices=[]):
        # Some modules read a tensor's values while they are built, and a few a parameter's.
        for without_values in (partial(torch.device, "meta"), _meta_parameters):
            with suppress(RuntimeError, TypeError), without_values():
                return MODELS.build(offline(settings))
        return MODELS.build(offline(settings))


def _meta_parameters() -> RemovableHandle:
    def emptied(module: nn.Module, name: str, given: nn.Parameter) -> Any:
        return given if given.is_meta else nn.Parameter(given.to("meta"), given.requires_grad)

    return nn.modules.module.register_module_parameter_registration_hook(emptied)


def input_shape(model: Mapping[str, Any]) -> tuple[int, int, int, int]:
    """The shape of a batch that the model takes. Some ViTs take one size only."""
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
        module.training = not is_norm(module)
    with torch.random.fork_rng(devices=[]):
        maps = ShapeMode().run(model, model, shape)
    if not isinstance(maps, list | tuple) or not all(
        isinstance(each, Tensor) and each.ndim == 4 for each in maps
    ):
        return None
    return [Map(each.shape[1], round(shape[2] / each.shape[2])) for each in maps]


def dry_run(settings: Mapping[str, Any]) -> None:
    """Raises if a model's parts do not fit together. Auxiliary heads run too."""
    model, shape = build_empty(settings), input_shape(settings)
    with torch.random.fork_rng(devices=[]), inference(model, Size(shape[3], shape[2])) as infer:

        def run(image: Tensor) -> None:
            infer(image)
            if heads := getattr(model, "auxiliary_head", None):
                maps = model.extract_feat(image)
                for head in heads if isinstance(heads, list | nn.ModuleList) else [heads]:
                    head(maps)

        ShapeMode().run(model, run, shape)
