"""Fixed tensors that follow a model's device and dtype without losing digits."""

from typing import Any

import torch
from torch import Tensor, nn


class Constant(nn.Module):
    """``value`` is rounded afresh from ``exact`` after every move or cast.

    A plain buffer that has once been float32 would hold a float64 model to errors of 1e-8. Indices
    stay integers, and a ``precise`` value is never rounded below float32.
    """

    value: Tensor

    def __init__(self, exact: Tensor, *, precise: bool = False) -> None:
        super().__init__()
        self.exact, self.precise = exact, precise
        self.register_buffer("value", self._rounded_like(torch.empty(0)), persistent=False)

    def _rounded_like(self, like: Tensor) -> Tensor:
        dtype = torch.promote_types(like.dtype, torch.float32) if self.precise else like.dtype
        dtype = dtype if self.exact.is_floating_point() else self.exact.dtype
        return like.new_empty(self.exact.shape, dtype=dtype).copy_(self.exact)

    def _apply(self, *arguments: Any, **options: Any) -> "Constant":
        before = self.value
        super()._apply(*arguments, **options)
        if self.value is not before:
            self.value = self._rounded_like(self.value)
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        # No checkpoint has this value, so loading with assign=True would leave it without data.
        if self.value.is_meta and metadata.get("assign_to_params_buffers"):
            self.value = self._rounded_like(self.value.new_empty(0, device="cpu"))
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def extra_repr(self) -> str:
        return str(list(self.exact.shape))
