"""What the kernels know at compile time.

The image size, batch, heads and shift are not among it, so one compilation serves every block of
a backbone and every image.
"""

from dataclasses import dataclass

import torch

from mmswin.ops.geometry import WindowGeometry

MAX_WINDOW = 24
MAX_HEAD_DIMS = 128
# The grid's first axis. The other two stop at 65,535, so the kernels use the first alone.
MAX_PROGRAMS = 2**31 - 1

_MIN_TILE = 16  # the smallest side that tensor cores multiply
_MAX_BLOCK = 64
# One block of queries, keys or values. This keeps every kernel within 99 KiB of shared memory,
# the least that a GPU of compute capability 8.0 or later offers.
_MAX_BLOCK_BYTES = 8192


@dataclass(frozen=True)
class Layout:
    """A window's tokens are cut into ``blocks`` of ``block``, each padded to ``lanes`` channels."""

    rows: int
    columns: int
    pad_after_shift: bool
    head_dims: int
    lanes: int
    block: int
    precision: str = "tf32"  # of float32 products; half precision ignores it

    @staticmethod
    def of(geometry: WindowGeometry, head_dims: int, dtype: torch.dtype) -> "Layout":
        rows, columns = geometry.window
        lanes = _tile_side(head_dims)
        block = min(
            _tile_side(rows * columns), _MAX_BLOCK, _MAX_BLOCK_BYTES // (lanes * dtype.itemsize)
        )
        return Layout(rows, columns, geometry.pad_after_shift, head_dims, lanes, block)

    @property
    def tokens(self) -> int:
        return self.rows * self.columns

    @property
    def blocks(self) -> int:
        return (self.tokens + self.block - 1) // self.block


def _tile_side(size: int) -> int:
    side = _MIN_TILE
    while side < size:
        side *= 2
    return side
