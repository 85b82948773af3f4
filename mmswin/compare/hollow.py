"""Running a model for its shapes alone.

Meta tensors would do, but detectors read values to choose boxes. A hollow tensor is an ordinary CPU
tensor of zeros, in memory that is never written and so never allocated. A large operation on one is
not computed, and its result is hollow too. Small ones are, so code that reads values still works.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

_LARGE = 1 << 16  # elements
_FIRST_BLOCK = 1 << 28  # bytes


class HollowMode(TorchDispatchMode):
    """Only what descends from ``hollow`` tensors is skipped, so cached constants stay right."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Tensor] = {}

    def is_costly(self, operator: Any) -> bool:
        """Whether to skip ``operator`` even where its result is small."""
        return False

    def hollow(self, like: Tensor) -> Tensor:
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
            arguments, keywords = tree_map_only(Tensor, self._on_cpu, (arguments, keywords))
            tensors = _tensors((arguments, keywords))
        hollow = [tensor for tensor in tensors if self._is_hollow(tensor)]
        if hollow and operator._schema.is_mutable:
            target = keywords.get("out", arguments[0])
            if isinstance(target, Tensor) and self._is_hollow(target):
                return target
        elif hollow and (self.is_costly(operator) or any(t.numel() >= _LARGE for t in hollow)):
            shapes = _on_meta(operator, arguments, keywords)
            is_large = any(result.numel() >= _LARGE for result in _tensors(shapes))
            if shapes is not None and (is_large or self.is_costly(operator)):
                return tree_map_only(Tensor, self.hollow, shapes)
        return operator(*arguments, **keywords)

    def _is_hollow(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self._blocks

    def _on_cpu(self, tensor: Tensor) -> Tensor:
        return self.hollow(tensor) if tensor.is_meta else tensor


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_flatten(values)[0] if isinstance(value, Tensor)]


def _on_meta(operator: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """The operator's result without values, or None if its shape depends on them."""
    if "device" in keywords:
        keywords = {**keywords, "device": torch.device("meta")}
    arguments, keywords = tree_map_only(Tensor, lambda t: t.to("meta"), (arguments, keywords))
    try:
        return operator(*arguments, **keywords)
    except RuntimeError:  # NotImplementedError is one. The real call reports any real fault.
        return None
