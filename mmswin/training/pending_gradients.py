"""The gradients that have accumulated toward the next update when a checkpoint is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.dist import all_reduce
from mmengine.model import is_model_wrapper
from torch import Tensor, nn

_KEY = "pending_gradients"


class PendingGradients:
    def __init__(self) -> None:
        self._gradients: dict[str, Tensor] = {}

    @contextmanager
    def collected(self, runner: Any) -> Iterator[None]:
        """Around a save, on every rank. The update averages over ranks, so their mean will do."""
        if getattr(runner.optim_wrapper, "_accumulative_counts", 1) > 1:
            for name, parameter in _parameters(runner.model).items():
                if type(parameter.grad) is Tensor:  # and not a shard
                    all_reduce(parameter.grad, "mean")
                    self._gradients[name] = parameter.grad.cpu()
        try:
            yield
        finally:
            self._gradients = {}

    def write(self, checkpoint: dict[str, Any]) -> None:
        if self._gradients and "optimizer" in checkpoint:
            checkpoint[_KEY] = self._gradients

    def read(self, checkpoint: dict[str, Any]) -> None:
        self._gradients = checkpoint.get(_KEY, {})

    def restore(self, model: nn.Module) -> None:
        for name, parameter in _parameters(model).items():
            if name in self._gradients and type(parameter.data) is Tensor:
                parameter.grad = self._gradients[name].to(parameter)
        self._gradients = {}


def _parameters(model: Any) -> dict[str, nn.Parameter]:
    return dict((model.module if is_model_wrapper(model) else model).named_parameters())
