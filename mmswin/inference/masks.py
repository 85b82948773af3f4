"""Masks as runs of pixels, which take room by an object's outline and not by the image's area."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mmswin.inference.grid import Size, Window


class Mask(NamedTuple):
    """Vertical runs ``[N, 3]``: column, first row and the row after the last, in that order."""

    runs: np.ndarray

    @classmethod
    def from_bitmap(cls, bitmap: np.ndarray, left: int = 0, top: int = 0) -> "Mask":
        edges = np.diff(bitmap.T, prepend=False, append=False)
        columns, rows = np.divmod(np.flatnonzero(edges), edges.shape[1])
        runs = np.stack([columns[::2] + left, rows[::2] + top, rows[1::2] + top], axis=1)
        return cls(runs.astype(np.int32))

    @classmethod
    def union(cls, masks: Iterable["Mask"]) -> "Mask":
        runs = np.concatenate([mask.runs for mask in masks])
        height = int(runs[:, 2].max(initial=0)) + 1  # the spare row keeps the columns apart
        starts, stops = _joined(runs, height).T
        columns = starts // height
        runs = np.stack([columns, starts - columns * height, stops - columns * height], axis=1)
        return cls(runs.astype(np.int32))

    @property
    def area(self) -> int:
        return int((self.runs[:, 2] - self.runs[:, 1]).sum())

    def within(self, window: Window) -> "Mask":
        runs = self.runs[(self.runs[:, 0] >= window.left) & (self.runs[:, 0] < window.right)]
        runs[:, 1:] = runs[:, 1:].clip(window.top, window.bottom)
        return Mask(runs[runs[:, 1] < runs[:, 2]])

    def sampled(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The bitmap at these rows and columns, both in rising order."""
        distinct, repeats = np.unique(columns, return_counts=True)
        runs = self.runs[np.isin(self.runs[:, 0], distinct)]
        edges = np.zeros((len(rows) + 1, len(distinct)), np.int8)
        for end, step in ((1, 1), (2, -1)):
            place = np.searchsorted(rows, runs[:, end]), np.searchsorted(distinct, runs[:, 0])
            np.add.at(edges, place, step)
        return (edges.cumsum(axis=0, dtype=np.int8)[:-1] > 0).repeat(repeats, axis=1)

    def cropped(
        self, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[tuple[slice, slice], np.ndarray]:
        """The part of ``sampled`` that holds the mask, after its place in the whole."""
        if not len(self.runs):
            return (slice(0), slice(0)), np.zeros((0, 0), bool)
        places, tops, bottoms = self.runs.T
        down = slice(*np.searchsorted(rows, (tops.min(), bottoms.max())))
        across = slice(*np.searchsorted(columns, (places[0], places[-1] + 1)))
        return (down, across), self.sampled(rows[down], columns[across])

    def as_coco(self, size: Size) -> dict[str, Any]:
        """COCO's compressed run-length form, in an image of this size."""
        from pycocotools import mask as coco_mask  # comes with mmdet

        height, width = size
        counts = np.diff(_joined(self.runs, height).ravel(), prepend=0, append=height * width)
        plain = {"size": [height, width], "counts": np.trim_zeros(counts, "b").tolist()}
        return {**plain, "counts": coco_mask.frPyObjects(plain, height, width)["counts"].decode()}


def _joined(runs: np.ndarray, height: int) -> np.ndarray:
    """``[N, 2]``: the runs along the columns laid end to end, with those that touch made one."""
    spans = runs[:, :1].astype(np.int64) * height + runs[:, 1:]
    if len(spans) == 0:
        return spans
    starts, stops = spans[spans[:, 0].argsort()].T
    reach = np.maximum.accumulate(stops)
    has_gap = starts[1:] > reach[:-1]
    return np.stack([starts[np.r_[True, has_gap]], reach[np.r_[has_gap, True]]], axis=1)
