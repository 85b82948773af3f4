"""The geometry of overlapping tiles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    """A tile along one axis. Its core is the part that lies deeper in it than in any other."""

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
        """The tile whose core has this point."""
        row, column = (
            next((span for span in spans if at < span.core.stop), spans[-1])
            for spans, at in ((self.rows, y), (self.columns, x))
        )
        return Window(column.start, row.start, column.stop, row.stop)

    def centred_on(self, box: Box) -> Window:
        """A window of a tile's size around a box, moved as needed to stay inside the image."""
        height, width = (min(self.side, length) for length in self.size)
        left = min(max(round((box[0] + box[2] - width) / 2), 0), self.size[1] - width)
        top = min(max(round((box[1] + box[3] - height) / 2), 0), self.size[0] - height)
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
        spare = length - self.side
        if spare <= 0:
            return [Span(0, length, range(length))]
        steps = math.ceil(spare / (self.side - self.overlap))
        starts = [step * spare // steps for step in range(steps + 1)]
        seams = [0, *((a + b + self.side) // 2 for a, b in itertools.pairwise(starts)), length]
        return [
            Span(start, start + self.side, range(*core))
            for start, core in zip(starts, itertools.pairwise(seams), strict=True)
        ]
