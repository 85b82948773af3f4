"""Rearranging a tensor's rows with one gather, and their gradients with another.

torch differentiates a gather by filling a tensor with zeros and adding to it atomically, since it
cannot know that no row is taken twice.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmswin.ops.tracing import is_tracing, is_transforming


class Permutation(NamedTuple):
    """Each row goes to a slot of its own. The slots that are left over are padding."""

    source: Tensor  # the row in each slot; any row where the slot is padding
    slot: Tensor  # the slot of each row
    padding: Tensor | None

    @staticmethod
    def of(arranged: Tensor, numbers: Tensor, rows: int) -> "Permutation":
        """What turns ``numbers``, an ``arange``, into ``arranged``. From ``rows`` on, they pad."""
        slot = torch.empty_like(numbers).scatter_(0, arranged, numbers)
        if len(numbers) == rows:
            return Permutation(arranged, slot, None)
        return Permutation(arranged.clamp(max=rows - 1), slot[:rows], slot[rows:])

    def apply(self, rows: Tensor, pad_value: Tensor | None = None) -> Tensor:
        """``[rows, C]`` to ``[slots, C]``. Padding is ``pad_value``, or else zero."""
        pad_value = None if self.padding is None else pad_value
        return (_Apply.apply if _has_own_gradient() else _apply)(self, rows, pad_value)

    def undo(self, slots: Tensor) -> Tensor:
        return (_Undo.apply if _has_own_gradient() else _undo)(self, slots)


def _has_own_gradient() -> bool:
    return torch.is_grad_enabled() and not is_tracing() and not is_transforming()


def _apply(permutation: Permutation, rows: Tensor, pad_value: Tensor | None) -> Tensor:
    slots = rows.index_select(0, permutation.source)
    if permutation.padding is None:
        return slots
    if pad_value is None:
        return slots.index_fill_(0, permutation.padding, 0)
    return slots.index_put_((permutation.padding,), pad_value)


def _undo(permutation: Permutation, slots: Tensor) -> Tensor:
    return slots.index_select(0, permutation.slot)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, permutation: Permutation, rows: Tensor, pad: Tensor | None) -> Tensor:
        ctx.permutation = permutation
        return _apply(permutation, rows, pad)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, for_rows, for_padding = ctx.needs_input_grad
        return (
            None,
            _undo(ctx.permutation, gradient) if for_rows else None,
            gradient.index_select(0, ctx.permutation.padding).sum(0) if for_padding else None,
        )


class _Undo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, permutation: Permutation, slots: Tensor) -> Tensor:
        ctx.permutation = permutation
        return _undo(permutation, slots)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, _apply(ctx.permutation, gradient, None)
