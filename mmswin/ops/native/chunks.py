"""Cutting a map into pieces whose intermediate results stay in cache.

Pieces depend on shapes alone, so results do not depend on the machine's caches or thread count.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmswin.ops.geometry import WindowGeometry

# The widest intermediate result of a piece has about this many elements (8 MiB)...
ELEMENTS = 1 << 21
# ...unless that leaves too few tokens to pay for reading and packing the weights again.
MIN_TOKENS = 2048


def token_chunks(tokens: int, width: int) -> list[slice]:
    """Runs of about equal length, the longest first, for intermediates of ``width`` channels."""
    return _even_runs(tokens, _most_tokens(width))


class Band(NamedTuple):
    """Whole windows of a map, which form a smaller map with a geometry of its own."""

    spans: tuple[slice, ...]  # the runs of the batch's tokens that it is made of
    size: tuple[int, int, int]  # images, rows, columns
    geometry: WindowGeometry

    @property
    def tokens(self) -> int:
        return self.size[0] * self.size[1] * self.size[2]

    def parts(self) -> Iterator[tuple[slice, slice]]:
        """Each span's tokens in the batch, and in the band."""
        start = 0
        for span in self.spans:
            stop = start + span.stop - span.start
            yield span, slice(start, stop)
            start = stop


def window_bands(size: Sequence[int], geometry: WindowGeometry, width: int) -> list[Band]:
    """Cut a batch of ``size`` (images, rows, columns) into bands that attend independently."""
    (images, rows, columns), most = size, _most_tokens(width)
    area, window, shift = rows * columns, geometry.window[0], geometry.shift[0]
    # The rows of windows that hold neither padding nor rows that the shift wrapped around.
    inner = min((rows - shift) // window, (rows - 1) // window)
    if area <= most or inner < 1:
        return [
            Band(
                (slice(run.start * area, run.stop * area),),
                (run.stop - run.start, rows, columns),
                geometry,
            )
            for run in _even_runs(images, most // area)
        ]

    unshifted = geometry._replace(shift=(0, geometry.shift[1]))
    *runs, last = _even_runs(inner + 1, most // (window * columns))
    bands = []
    for image in range(images):
        top, first = image * area, image * area + shift * columns
        for run in runs:
            span = slice(first + run.start * window * columns, first + run.stop * window * columns)
            bands.append(Band((span,), (1, (run.stop - run.start) * window, columns), unshifted))
        # What is left above and below them is a shorter map that wraps and pads as the whole did.
        ends = (slice(top, first), slice(first + last.start * window * columns, top + area))
        spans = tuple(span for span in ends if span.stop > span.start)
        bands.append(Band(spans, (1, rows - last.start * window, columns), geometry))
    return bands


def _most_tokens(width: int) -> int:
    return max(ELEMENTS // width, MIN_TOKENS)


def _even_runs(count: int, most: int) -> list[slice]:
    runs = -(-count // max(most, 1))
    length = -(-count // runs)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
