"""Fixed tensors that follow a model's device and dtype without losing digits."""

from typing import Any

import torch
from torch import Tensor, nn


class Constant(nn.Module):
    """``value`` is rounded afresh from ``exact`` after every move or cast.

    A plain buffer that has once been float32 would hold a float64 model to errors of 1e-8.
    """

    value: Tensor

    def __init__(self, exact: Tensor) -> None:
        super().__init__()
        self.exact = exact
        dtype = torch.get_default_dtype() if exact.is_floating_point() else exact.dtype
        value = torch.empty(exact.shape, dtype=dtype).copy_(exact)
        self.register_buffer("value", value, persistent=False)

    def _apply(self, *arguments: Any, **options: Any) -> "Constant":
        before = self.value
        super()._apply(*arguments, **options)
        if self.value is not before:
            self.value = self.exact.to(self.value, copy=True)
        return self

    def extra_repr(self) -> str:
        return str(list(self.exact.shape))
