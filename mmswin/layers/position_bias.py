"""Relative position bias: V1's learned table and the inputs of V2's bias network."""

import math

import torch
from torch import Tensor

from mmswin.ops.tracing import cached_constant


def crop_bias_table(table: Tensor, window: tuple[int, int], smaller: tuple[int, int]) -> Tensor:
    """The rows of a table for ``window`` that hold the offsets within a ``smaller`` window."""
    if smaller == window:
        return table
    grid = table.unflatten(0, (2 * window[0] - 1, 2 * window[1] - 1))
    for axis in (0, 1):
        grid = grid.narrow(axis, window[axis] - smaller[axis], 2 * smaller[axis] - 1)
    return grid.flatten(0, 1)


def transpose_bias_table(table: Tensor, window: tuple[int, int]) -> Tensor:
    """A table for ``window`` as one for the transposed map."""
    return table.unflatten(0, (2 * window[0] - 1, -1)).transpose(0, 1).flatten(0, 1)


@cached_constant
def log_spaced_offsets(
    device: torch.device, window: tuple[int, int], pretrained_window: int, dtype: torch.dtype
) -> Tensor:
    """``[(2 rows - 1)(2 columns - 1), 2]``: every offset in a window, on V2's logarithmic scale.

    The largest offset of the pretrained window (or, if that is 0, of this one) maps to 8 before
    the logarithm, so a larger window extrapolates the bias that was learned.
    """
    exact = torch.promote_types(dtype, torch.float32)
    axes = [
        torch.arange(1 - size, size, device=device, dtype=exact)
        * (8 / max((pretrained_window or size) - 1, 1))
        for size in window
    ]
    return _log_grid(axes, dtype)


def rescaled_offsets(like: Tensor, window: tuple[int, int], used: tuple[int, int]) -> Tensor:
    """The offsets in ``window``, on the scale of a smaller one, which may be symbolic."""
    exact = torch.promote_types(like.dtype, torch.float32)
    axes = []
    for size, part in zip(window, used, strict=True):
        steps = torch.arange(1 - size, size, device=like.device, dtype=exact)
        axes.append(8 * steps / (torch.zeros_like(steps) + (part - 1)).clamp(min=1))
    return _log_grid(axes, like.dtype)


def _log_grid(axes: list[Tensor], dtype: torch.dtype) -> Tensor:
    offsets = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).flatten(0, 1)
    return (offsets.sign() * offsets.abs().log1p() / math.log(8)).to(dtype)
