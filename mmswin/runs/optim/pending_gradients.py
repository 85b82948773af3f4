"""The gradients that have accumulated toward the next update when a checkpoint is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from mmengine.dist import all_reduce, is_main_process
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
            parameters = _parameters(runner.model)
            # With find_unused_parameters, a rank may lack a gradient that another has.
            is_used = torch.tensor([int(each.grad is not None) for each in parameters.values()])
            all_reduce(is_used, "max")
            for name, parameter in compress(parameters.items(), is_used.tolist()):
                gradient = _over_all_ranks(parameter)
                if is_main_process():
                    self._gradients[name] = gradient.cpu()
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
            if name in self._gradients:  # FSDP gives a scalar a dimension
                parameter.grad = self._gradients[name].to(parameter).reshape(parameter.shape)
        self._gradients = {}


def _over_all_ranks(parameter: nn.Parameter) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    if hasattr(parameter.grad, "full_tensor"):  # a shard, which is averaged at every step
        return parameter.grad.full_tensor()
    all_reduce(parameter.grad, "mean")
    return parameter.grad


def _parameters(model: Any) -> dict[str, nn.Parameter]:
    return dict((model.module if is_model_wrapper(model) else model).named_parameters())
