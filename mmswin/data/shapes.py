"""COCO's boxes, polygons and run lengths. pycocotools trusts them, and crashes on a bad one."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmswin.data.images import turn_of, upright

Box = tuple[float, float, float, float]  # x, y, width, height
_FARTHEST = 1e6  # a corner beyond this makes pycocotools trace an edge until memory runs out


class Runs(NamedTuple):
    """A mask in COCO's run-length form: a list of lengths, or their compressed text."""

    height: int
    width: int
    counts: list[int] | str

    def lengths(self) -> np.ndarray:
        if not isinstance(self.counts, str):
            return np.array(self.counts, np.int64)
        # Five bits a letter, lowest first. Bit 5 says that more follow, and the last bit 4 signs.
        letters = np.frombuffer(self.counts.encode("ascii"), np.uint8).astype(np.int64) - 48
        if letters.min() < 0 or letters.max() > 63 or letters[-1] & 32:
            raise ValueError("its run lengths are not in COCO's encoding")
        ends = np.flatnonzero(letters & 32 == 0)
        starts = np.r_[0, ends[:-1] + 1]
        sizes = ends - starts + 1
        places = np.arange(len(letters)) - np.repeat(starts, sizes)
        lengths = np.add.reduceat((letters & 31) << (5 * places), starts)
        lengths -= (letters[ends] >> 4 & 1) << (5 * sizes)
        for first in (1, 2):  # from the fourth on, each is relative to the one two before it
            lengths[first::2] = lengths[first::2].cumsum()
        return lengths

    def pixels(self) -> np.ndarray:
        lengths = self.lengths()
        columns = np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths)
        return columns.reshape(self.width, self.height).T

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Runs":
        columns = np.r_[0, pixels.ravel(order="F")]
        changes = np.flatnonzero(columns[1:] != columns[:-1])
        return cls(
            pixels.shape[0], pixels.shape[1], np.diff(np.r_[0, changes, pixels.size]).tolist()
        )


Outline = Runs | list[array]


def polygons_of(segmentation: list[Any]) -> list[array]:
    """The usable polygons, packed: as Python's floats, COCO's own take 1.5 GB."""
    first = segmentation[0] if segmentation else []
    if type(first) is not list or (len(first) == 2 and all(map(_is_point, segmentation))):
        segmentation = [segmentation]  # one polygon, without the list around it
    polygons = []
    for numbers in segmentation:
        try:
            if type(numbers[0]) is list:
                numbers = [number for point in numbers for number in point]
            if type(numbers[0]) is str:
                numbers = [float(number) for number in numbers]
            is_shape = len(numbers) >= 6 and len(numbers) % 2 == 0
            # The norm bounds every corner in one quick pass, and is rarely large.
            if is_shape and (
                math.hypot(*numbers) < _FARTHEST or max(map(abs, numbers)) < _FARTHEST
            ):
                polygons.append(array("d", numbers))
        except (TypeError, ValueError, LookupError, OverflowError):
            continue
    return polygons


def _is_point(part: object) -> bool:
    return isinstance(part, list) and len(part) == 2


def runs_of(segmentation: dict[str, Any]) -> Runs | None:
    """None for an empty mask. Raises ValueError for one that contradicts itself."""
    counts, size = segmentation.get("counts"), segmentation.get("size")
    if not counts:
        return None
    try:
        height, width = map(int, size)  # type: ignore[arg-type]
        runs = Runs(height, width, counts if isinstance(counts, str) else [*map(int, counts)])
        lengths = runs.lengths()
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError("its run-length mask has no valid size and counts") from error
    if lengths.min() < 0 or lengths.max() > height * width or lengths.sum() != height * width:
        raise ValueError(f"its run lengths do not add up to {width}x{height} pixels")
    return runs if lengths[1::2].any() else None


def corners(polygon: Sequence[float]) -> np.ndarray:
    return np.array(polygon, float).reshape(-1, 2)


def box_around(outline: Outline) -> Box:
    if isinstance(outline, Runs):
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(outline.pixels()))
        return x, y, width, height
    points = np.concatenate([corners(polygon) for polygon in outline])
    return (*points.min(0).tolist(), *np.ptp(points, axis=0).tolist())


def area_of(outline: Outline) -> float:
    if isinstance(outline, Runs):
        return float(outline.lengths()[1::2].sum())
    return sum(cv2.contourArea(corners(polygon).astype(np.float32)) for polygon in outline)


def outline_of(box: Box) -> Outline:
    left, top, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [array("d", [left, top, right, top, right, bottom, left, bottom])]


class Move(NamedTuple):
    """From the frame of the annotations to the upright image: a turn, then a stretch."""

    drawn: tuple[int, int]  # width and height
    orientation: int
    image: tuple[int, int]

    @property
    def area_ratio(self) -> float:
        return self.image[0] * self.image[1] / (self.drawn[0] * self.drawn[1])

    def box(self, box: Box) -> Box:
        return box_around(self.outline(outline_of(box)))

    def outline(self, outline: Outline) -> Outline:
        if isinstance(outline, Runs):
            turned = np.ascontiguousarray(upright(outline.pixels(), self.orientation))
            return Runs.of(cv2.resize(turned, self.image, interpolation=cv2.INTER_NEAREST_EXACT))
        swaps, *reverses = turn_of(self.orientation)
        order = slice(None, None, -1 if swaps else 1)
        size = np.array(self.drawn[order])
        moved = []
        for polygon in outline:
            points = corners(polygon)[:, order]
            points = np.where(reverses, size - points, points) * self.image / size
            moved.append(array("d", points.ravel().tolist()))
        return moved
