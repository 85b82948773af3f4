"""Stand-ins for the functions that the exporter lacks, or records for one size only."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Substitutes(TorchFunctionMode):
    """Inside this context, each of those functions runs as its stand-in."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _STAND_INS.get(function, function)(*args, **(kwargs or {}))


def _adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Two matrix products. ONNX pools only with a fixed kernel."""
    rows, columns = output_size if isinstance(output_size, Sequence) else (output_size,) * 2
    if isinstance(rows, int) and isinstance(columns, int) and rows == columns == 1:
        return F.adaptive_avg_pool2d(input, 1)
    pooled = (
        input if columns is None else input @ _averages(input.shape[input.ndim - 1], columns).t()
    )
    return pooled if rows is None else _averages(input.shape[input.ndim - 2], rows) @ pooled


def _averages(length: int, bins: int) -> Tensor:
    """``[bins, length]``. A bin averages every cell that overlaps its share of the length."""
    cell, share = torch.arange(length), torch.arange(bins)[:, None]
    overlaps = ((cell + 1) * bins > share * length) & (cell * bins < (share + 1) * length)
    return overlaps.float() / overlaps.float().sum(1, keepdim=True)


def _block_diag(*blocks: Tensor) -> Tensor:
    widths = [int(block.shape[1]) for block in blocks]
    return torch.cat(
        [F.pad(each, (sum(widths[:i]), sum(widths[i + 1 :]))) for i, each in enumerate(blocks)]
    )


def _rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    first, second = (dim % input.ndim for dim in dims)
    flipped = input.flip(([second], [first, second], [first])[k % 4 - 1]) if k % 4 else input
    return flipped.transpose(first, second) if k % 2 else flipped


def _unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The exporter's own form hides the result's rank from the operators that follow."""
    dim, shape = dim % input.ndim, input.shape
    return input.reshape(*shape[:dim], *sizes, *shape[dim + 1 :])


_STAND_INS: dict[Any, Callable[..., Tensor]] = {
    F.adaptive_avg_pool2d: _adaptive_avg_pool2d,
    torch.block_diag: _block_diag,
    torch.rot90: _rot90,
    Tensor.rot90: _rot90,
    torch.unflatten: _unflatten,
    Tensor.unflatten: _unflatten,
}
