"""Necks and heads on the native CPU operators.

``accelerate`` gives a toolbox's module a subclass of the same name, which has no state of its own.
Its methods run the toolbox's code unless the operators can stand in for every layer concerned.
torch's layers keep their classes, so that whatever looks for an ``nn.Conv2d`` still finds it.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import TypeVar

from torch import nn

from mmswin.acceleration.classes import ACCELERATED, stock_class
from mmswin.errors import ArgumentError

Module = TypeVar("Module", bound=nn.Module)

# The module that has the subclasses for each package, which is imported only if a model uses it.
_HOMES = {"mmcv": "conv_module", "mmdet": "det", "mmseg": "seg"}


def accelerate(model: Module, enabled: bool = True) -> Module:
    """Make an mmdet or mmseg model's neck and heads faster on the CPU, in place, and return it.

    Its parameters, checkpoints and, up to rounding, its results and gradients stay the same.
    ``enabled=False`` gives it the toolbox's own classes back.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"accelerate takes a torch module; got a {type(model).__name__}.")
    if not enabled:
        for module in model.modules():
            module.__class__ = stock_class(module)
        return model
    for module in _outside_backbone(model):
        if home := _HOMES.get(type(module).__module__.partition(".")[0]):
            import_module(f"{__name__}.{home}")
            module.__class__ = ACCELERATED.get(type(module), type(module))
    return model


def _outside_backbone(module: nn.Module) -> Iterator[nn.Module]:
    """A backbone stays as its authors wrote it, so that backbones can be compared."""
    yield module
    for name, child in module.named_children():
        if name != "backbone":
            yield from _outside_backbone(child)
