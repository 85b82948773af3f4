"""Running a model for its shapes alone.

Meta tensors would do, but detectors read values to choose boxes. A placeholder is an ordinary CPU
tensor of zeros, in memory that is never written and so never allocated. A large operation on one is
not computed, and gives a placeholder. Small ones are, so code that reads values still works.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from mmengine.utils import apply_to
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode  # as in torch's own manual

_LARGE = 1 << 16  # elements
_FIRST_BLOCK = 1 << 28  # bytes
_META_RESULTS: dict[Any, Any] = {}  # meta tensors, by the call that gives them
_CACHE_SIZE = 20_000


class ShapeMode(TorchDispatchMode):
    """Skips only operations on placeholders, so constants that a model caches keep their values."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Tensor] = {}

    def run(self, model: nn.Module, call: Callable[[Tensor], Any], shape: Sequence[int]) -> Any:
        """``call`` on a placeholder. It may use ``model``, whatever device that is on."""
        with torch.inference_mode(False), torch.no_grad():
            wrapper = _Call(model, call)
            on_cpu = {
                name: self._placeholder(tensor) if tensor.is_meta else tensor.detach().cpu()
                for name, tensor in chain(wrapper.named_parameters(), wrapper.named_buffers())
            }
            image = self._placeholder(torch.empty(shape, device="meta"))
            # Naming a device also keeps nn.MultiheadAttention from its opaque fast path.
            with torch.device("cpu"), self:
                return torch.func.functional_call(wrapper, on_cpu, (image,))

    def _placeholder(self, like: Tensor) -> Tensor:
        if like.numel() == 0:
            return torch.empty(like.shape, dtype=like.dtype, device="cpu")
        span = 1 + sum((n - 1) * step for n, step in zip(like.shape, like.stride(), strict=True))
        needed = span * like.element_size()
        block = next((each for each in self._blocks.values() if len(each) >= needed), None)
        if block is None:  # numpy's zeros, unlike torch's, come untouched from the system
            block = torch.from_numpy(np.zeros(max(needed, _FIRST_BLOCK), np.uint8))
            self._blocks[block.data_ptr()] = block
        empty = torch.empty(0, dtype=like.dtype, device="cpu")
        return empty.set_(block.untyped_storage(), 0, like.shape, like.stride())

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        tensors = _tensors((arguments, keywords))
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*arguments, **keywords)
        if any(tensor.is_meta for tensor in tensors):  # constants of a model built on that device
            arguments, keywords = apply_to((arguments, keywords), torch.is_tensor, self._on_cpu)
            tensors = _tensors((arguments, keywords))
        placeholders = [tensor for tensor in tensors if self._is_placeholder(tensor)]
        if placeholders and operator._schema.is_mutable:
            target = keywords.get("out", arguments[0])
            if isinstance(target, Tensor) and self._is_placeholder(target):
                return target
        elif any(tensor.numel() >= _LARGE for tensor in placeholders):
            shapes = _on_meta(operator, arguments, keywords)
            if any(result.numel() >= _LARGE for result in _tensors(shapes)):
                return apply_to(shapes, torch.is_tensor, self._placeholder)
        return operator(*arguments, **keywords)

    def _is_placeholder(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self._blocks

    def _on_cpu(self, tensor: Tensor) -> Tensor:
        return self._placeholder(tensor) if tensor.is_meta else tensor


class _Call(nn.Module):
    def __init__(self, model: nn.Module, call: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.model = model
        self.call = partial(call)  # so that a module is not registered a second time

    def forward(self, image: Tensor) -> Any:
        return self.call(image)


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, dict):
        values = list(values.values())
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _on_meta(operator: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """The operator's result without values, or None if its shape depends on them."""
    # Most meta kernels are slow Python, and a model repeats few shapes.
    call = operator, torch.get_default_dtype(), _cache_key((arguments, tuple(keywords.items())))
    if call not in _META_RESULTS:
        if len(_META_RESULTS) >= _CACHE_SIZE:
            _META_RESULTS.clear()
        _META_RESULTS[call] = _compute_on_meta(operator, arguments, keywords)
    return _META_RESULTS[call]


def _cache_key(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_cache_key, value)) if isinstance(value, list | tuple) else repr(value)


def _compute_on_meta(operator: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    if "device" in keywords:
        keywords = {**keywords, "device": torch.device("meta")}
    arguments, keywords = apply_to((arguments, keywords), torch.is_tensor, lambda t: t.to("meta"))
    try:
        return operator(*arguments, **keywords)
    except RuntimeError:  # NotImplementedError is one. The real call reports any real fault.
        return None
