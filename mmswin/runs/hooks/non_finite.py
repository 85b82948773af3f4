"""Finding the layer in which a step's numbers first become NaN or infinite."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn


def is_finite(value: Any) -> bool:
    """Of a tensor, or of those in nested lists and dicts. Of a shard, this process's part."""
    if isinstance(value, Tensor):
        return bool(local_part(value).isfinite().all())
    if isinstance(value, Mapping):
        value = list(value.values())
    return not isinstance(value, list | tuple) or all(map(is_finite, value))


def local_part(tensor: Any) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class OffenderWatch:
    """Checks every layer's output and every gradient until ``close``, which is slow."""

    def __init__(self, model: nn.Module) -> None:
        self._first: str | None = None
        self._handles = [
            module.register_forward_hook(partial(self._check_output, name))
            for name, module in model.named_modules()
            if name
        ]
        # Under FSDP, the parameters that get gradients are in place only while their unit runs.
        self._watched: set[nn.Parameter] = set()
        self._handles += [
            module.register_forward_pre_hook(partial(self._watch_parameters, name))
            for name, module in model.named_modules()
        ]

    def take(self) -> str | None:
        """The first place since the last call, in the order of the forward and backward passes."""
        first, self._first = self._first, None
        return first

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _watch_parameters(self, prefix: str, module: nn.Module, _: Any) -> None:
        for name, parameter in module.named_parameters(prefix):
            if parameter.requires_grad and parameter not in self._watched:
                self._watched.add(parameter)
                self._handles.append(parameter.register_hook(partial(self._check_gradient, name)))

    def _check_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if self._first is None and not is_finite(output):
            side = "output" if is_finite(inputs) else "input"
            self._first = f"the {side} of {name} ({type(module).__name__})"

    def _check_gradient(self, name: str, gradient: Tensor) -> None:
        if self._first is None and not is_finite(gradient):
            self._first = f"the gradient of {name}"
