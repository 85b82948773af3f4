"""The geometry of overlapping tiles. Nothing in it favours a side, so it turns with the image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmswin.equivariant.turns import symmetric_starts

Size = tuple[int, int]  # height, width
Box = Sequence[float]  # left, top, right, bottom


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def counted_from(self, left: int, top: int) -> "Window":
        return Window(self.left - left, self.top - top, self.right - left, self.bottom - top)

    def shared_with(self, other: "Window") -> "Window":
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Span(NamedTuple):
    """A tile along one axis. Its core is the part that lies deeper in no other tile.

    A pixel that lies equally deep in two tiles is in both cores.
    """

    start: int
    stop: int
    core: range


class Grid(NamedTuple):
    """Square tiles, spread evenly over an image, that overlap by ``overlap`` pixels or more."""

    size: Size
    side: int
    overlap: int = 0
    scale: float | None = None  # of each tile; None leaves it to the test pipeline

    @classmethod
    def whole(cls, size: Size) -> "Grid":
        return cls(size, max(size))

    @property
    def rows(self) -> list[Span]:
        return self._spans(self.size[0])

    @property
    def columns(self) -> list[Span]:
        return self._spans(self.size[1])

    @property
    def tile_count(self) -> int:
        return len(self.rows) * len(self.columns)

    def tiles(self) -> Iterator[Window]:
        for row, column in itertools.product(self.rows, self.columns):
            yield Window(column.start, row.start, column.stop, row.stop)

    def tile_at(self, x: float, y: float) -> Window:
        """The tile that this point lies deepest in."""
        row, column = _nearest(self.rows, y), _nearest(self.columns, x)
        return Window(column.start, row.start, column.stop, row.stop)

    def centred_on(self, box: Box) -> Window:
        """A window of a tile's size around a box, moved as needed to stay inside the image."""
        height, width = (min(self.side, length) for length in self.size)
        left = _start_around((box[0] + box[2]) / 2, width, self.size[1])
        top = _start_around((box[1] + box[3]) / 2, height, self.size[0])
        return Window(left, top, left + width, top + height)

    def is_clear(self, box: Box, tile: Window) -> bool:
        """Whether a box lies in a tile, away from those of its edges that cut the image."""
        # A model ends the box of a cut object near the edge, not exactly on it.
        margin = self.overlap / 6
        return (
            (tile.left == 0 or box[0] >= tile.left + margin)
            and (tile.top == 0 or box[1] >= tile.top + margin)
            and (tile.right == self.size[1] or box[2] <= tile.right - margin)
            and (tile.bottom == self.size[0] or box[3] <= tile.bottom - margin)
        )

    def _spans(self, length: int) -> list[Span]:
        starts = symmetric_starts(length, self.side, self.side - self.overlap)
        seams = [0, *((a + b + self.side) / 2 for a, b in itertools.pairwise(starts)), length]
        return [
            Span(start, min(start + self.side, length), range(math.floor(low), math.ceil(high)))
            for start, (low, high) in zip(starts, itertools.pairwise(seams), strict=True)
        ]


def _nearest(spans: list[Span], at: float) -> Span:
    return min(spans, key=lambda span: abs(span.start + span.stop - 2 * at))


def _start_around(centre: float, side: int, length: int) -> int:
    """Half a pixel is rounded toward the middle of the image."""
    start = centre - side / 2
    rounded = math.floor(start + 0.5) if centre < length / 2 else math.ceil(start - 0.5)
    return min(max(rounded, 0), length - side)
