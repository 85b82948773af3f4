"""How a feature map is cut into windows."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmswin.ops.tracing import cached_constant, smaller

# Added to the score of two tokens that only the cyclic shift brought together. Released weights
# were trained with this finite value, so it is not minus infinity.
SHIFT_MASK = -100.0

# What happens on a map that is no larger than the window, and whose rule that is.
SMALL_MAP_RULES = (
    "shift",  # pad and still shift: the authors' detector and segmentor, mmdet, mmseg
    "shrink",  # by the shorter side, shrink the window and drop the shift: the classifiers
    "shrink_axis",  # the same for each axis on its own: timm
    "unshift_axis",  # for each axis, keep the window and drop the shift: torchvision
)


class WindowGeometry(NamedTuple):
    """Window and cyclic shift as (rows, columns). The map's size comes with the tensor.

    The map is padded at the bottom and right to whole windows and then rolled up and left by
    ``shift``. With ``pad_after_shift`` it is rolled first, as in timm.
    """

    window: tuple[int, int]
    shift: tuple[int, int] = (0, 0)
    pad_after_shift: bool = False

    def for_map(self, height: int, width: int, small_map: str) -> "WindowGeometry":
        """The geometry that one of ``SMALL_MAP_RULES`` gives on a map of this size."""
        if small_map == "shift":
            return self
        if small_map == "shrink":
            height = width = min(height, width)
        (rows, columns), (row_shift, column_shift) = self.window, self.shift
        shift = (row_shift if height > rows else 0, column_shift if width > columns else 0)
        if small_map != "unshift_axis":
            # Not min(), which torch.compile would keep as a symbolic window.
            rows, columns = rows if height > rows else height, columns if width > columns else width
        return WindowGeometry((rows, columns), shift, self.pad_after_shift)

    def for_any_map(self, height: int, width: int, small_map: str) -> "WindowGeometry":
        """``for_map`` in arithmetic alone, so that symbolic sizes give a symbolic geometry."""
        if small_map == "shift":
            return self
        if small_map == "shrink":
            height = width = smaller(height, width)
        (rows, columns), (row_shift, column_shift) = self.window, self.shift
        shift = (
            row_shift * smaller((height - 1) // rows, 1),
            column_shift * smaller((width - 1) // columns, 1),
        )
        if small_map != "unshift_axis":
            rows, columns = smaller(height, rows), smaller(width, columns)
        return WindowGeometry((rows, columns), shift, self.pad_after_shift)

    def axes(self, height: int, width: int) -> tuple["Axis", "Axis"]:
        """The rows and the columns of a map of this size."""
        return (
            Axis(height, self.window[0], self.shift[0], self.pad_after_shift),
            Axis(width, self.window[1], self.shift[1], self.pad_after_shift),
        )


class Axis(NamedTuple):
    """One axis of a map. Once it is padded and shifted, its places are called slots.

    Nothing here branches on ``length``, which may be symbolic.
    """

    length: int
    window: int
    shift: int
    pad_after_shift: bool

    @property
    def windows(self) -> int:
        return (self.length + self.window - 1) // self.window

    @property
    def period(self) -> int:
        """The number of slots that the shift rotates."""
        return self.length if self.pad_after_shift else self.windows * self.window

    def source(self, slots: Tensor) -> Tensor:
        """The position that each slot shows; ``length`` or more where it shows padding."""
        return torch.where(slots < self.period, (slots + self.shift) % self.period, slots)

    def slot(self, positions: Tensor) -> Tensor:
        """The slot that shows each position."""
        return (positions - self.shift) % self.period

    def wrapped(self, slots: Tensor) -> Tensor:
        """Whether the shift mask sets each slot apart from the start of its window."""
        return slots >= self.windows * self.window - self.shift


@cached_constant
def relative_position_index(device: torch.device, window: tuple[int, int]) -> Tensor:
    """``[N, N]``: the bias table's row for each query and key; query minus key, row-major."""
    rows, columns = window
    row_starts = torch.arange(rows, device=device)[:, None] * (2 * columns - 1)
    place = (row_starts + torch.arange(columns, device=device)).flatten()
    centre = (rows - 1) * (2 * columns - 1) + columns - 1
    return place[:, None] - place[None, :] + centre


def window_bias(bias_table: Tensor, window: tuple[int, int]) -> Tensor:
    """Expand a ``[(2 rows - 1)(2 columns - 1), heads]`` table to ``[heads, N, N]``."""
    index = relative_position_index(bias_table, window)
    return bias_table.t().index_select(1, index.flatten()).unflatten(1, index.shape)


def crop_bias_table(table: Tensor, window: tuple[int, int], part: tuple[int, int]) -> Tensor:
    """The rows of a table for ``window`` that hold the offsets within a ``part`` of it."""
    if part == window:
        return table
    grid = table.unflatten(0, (2 * window[0] - 1, 2 * window[1] - 1))
    for axis in (0, 1):
        grid = grid.narrow(axis, window[axis] - part[axis], 2 * part[axis] - 1)
    return grid.flatten(0, 1)
