"""Pixels that lie in a file uncompressed, row after row."""

from typing import BinaryIO, NamedTuple

import numpy as np

from mmswin.inference.grid import Window


class PlainPixels(NamedTuple):
    """Read by seeking, since the pages of a memory map would count as the process's memory."""

    stream: BinaryIO
    shape: tuple[int, int, int, int]  # planes, rows, columns, and samples within a plane
    dtype: np.dtype
    start: int = 0

    def cut(self, window: Window) -> np.ndarray:
        """``[rows, columns, bands]``. What has not been pasted is zero."""
        planes = np.zeros((self.shape[0], *window.size, self.shape[3]), self.dtype)
        for plane, rows in enumerate(planes):
            for top, row in enumerate(rows, window.top):
                self._seek(plane, top, window.left)
                self.stream.readinto(row.view(np.uint8))  # type: ignore[attr-defined]
        return np.concatenate(list(planes), axis=2)

    def paste(self, block: np.ndarray, top: int, left: int = 0, plane: int = 0) -> None:
        """Store ``[rows, columns, samples]``, without what sticks out of the image."""
        inside = block[: self.shape[1] - top, : self.shape[2] - left]
        for index, row in enumerate(inside.astype(self.dtype, copy=False)):
            self._seek(plane, top + index, left)
            self.stream.write(row.tobytes())

    def _seek(self, plane: int, row: int, column: int) -> None:
        _, height, width, samples = self.shape
        pixels = (plane * height + row) * width + column
        self.stream.seek(self.start + pixels * samples * self.dtype.itemsize)
