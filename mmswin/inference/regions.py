"""A segmentor's labels: those of a tile, and those of a whole image."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from mmswin.data.masks import strips
from mmswin.inference.grid import Grid, Size
from mmswin.inference.merging import join_labels


def label_type(classes: int) -> np.dtype:
    """The smallest that also has room for ``no_label``."""
    return np.dtype(np.uint8 if classes < 256 else np.uint16)


def no_label(dtype: np.dtype) -> int:
    """What a pixel without data gets."""
    return int(np.iinfo(dtype).max)


def labels_in(sample: Any, size: Size, segmentor: Any) -> np.ndarray:
    """At this size, in the smallest type that holds them. No logit leaves the device."""
    labels = sample.pred_sem_seg.data[0]
    if tuple(labels.shape) != size:
        labels = _enlarged(sample.seg_logits.data, size, segmentor.align_corners)
    if label_type(segmentor.out_channels) == np.uint8:
        return labels.to(torch.uint8).numpy(force=True)
    return labels.int().numpy(force=True).astype(np.uint16)


def _enlarged(logits: torch.Tensor, size: Size, align_corners: bool) -> torch.Tensor:
    """mmseg's bilinear resizing and argmax, one class at a time."""
    best = logits.new_full(size, -torch.inf)
    labels = torch.zeros_like(best, dtype=torch.int16)
    for label, plane in enumerate(logits):
        plane = F.interpolate(plane[None, None], size, None, "bilinear", align_corners)[0, 0]
        labels.masked_fill_(plane > best, label)
        torch.maximum(best, plane, out=best)
    return labels


class LabelMap:
    """An image's labels, from those of ``grid.tiles()``.

    A pixel's comes from the tile that it lies deepest in. Each row of tiles is kept compressed, so
    that a scene larger than memory can still be saved and drawn.
    """

    def __init__(self, tiles: Iterable[np.ndarray], grid: Grid) -> None:
        self.size = grid.size
        self._bands: list[np.ndarray | bytes] = []
        for band in join_labels(tiles, grid):
            self.dtype = band.dtype
            if len(grid.rows) == 1:
                self._bands.append(band)
            else:
                self._bands += [zlib.compress(band[rows].data, 1) for rows in strips(band)]
            del band  # before the next is made

    def bands(self) -> Iterator[np.ndarray]:
        """Several rows at a time, from the top."""
        for band in self._bands:
            if isinstance(band, bytes):
                band = np.frombuffer(zlib.decompress(band), self.dtype).reshape(-1, self.size[1])
            yield band

    def rows(self) -> Iterator[np.ndarray]:
        return (row for band in self.bands() for row in band)

    def counts(self, classes: int) -> np.ndarray:
        """Each class's pixels."""
        by_row = (np.bincount(row, minlength=classes)[:classes] for row in self.rows())
        return sum(by_row, np.zeros(classes, np.int64))

    def sampled(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The labels at these rows and columns, both in rising order."""
        found, top = np.empty((len(rows), len(columns)), self.dtype), 0
        for band in self.bands():
            inside = slice(*np.searchsorted(rows, (top, top + len(band))))
            found[inside] = band[np.ix_(rows[inside] - top, columns)]
            top += len(band)
        return found
