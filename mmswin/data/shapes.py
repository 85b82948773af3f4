"""Boxes, polygons and run lengths. pycocotools trusts them, and crashes on a bad one."""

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

    def box(self) -> Box:
        ends = self.lengths().cumsum()
        first, last = ends[:-1:2], ends[1::2] - 1
        first, last = first[first <= last], last[first <= last]
        if not len(first):
            return 0, 0, 0, 0
        (left, top), (right, bottom) = np.divmod(first, self.height), np.divmod(last, self.height)
        wraps = (left != right).any()  # a run goes on from one column's end to the next one's top
        y, end = (0, self.height) if wraps else (int(top.min()), int(bottom.max()) + 1)
        return int(left[0]), y, int(right[-1] - left[0]) + 1, end - y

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
        return outline.box()
    xs = [x for polygon in outline for x in polygon[::2]]
    ys = [y for polygon in outline for y in polygon[1::2]]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def area_of(outline: Outline) -> float:
    if isinstance(outline, Runs):
        return float(outline.lengths()[1::2].sum())
    return sum(cv2.contourArea(corners(polygon).astype(np.float32)) for polygon in outline)


def outline_of(box: Box) -> Outline:
    left, top, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [array("d", [left, top, right, top, right, bottom, left, bottom])]


def rotated(box: Box, degrees: float) -> Outline:
    """A box after a clockwise turn about its centre."""
    centre = np.add(box[:2], np.divide(box[2:], 2))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    points = (corners(outline_of(box)[0]) - centre) @ [[cos, sin], [-sin, cos]] + centre  # type: ignore[arg-type]
    return polygons_of([points.round(6).ravel().tolist()])


def as_coco(outline: Outline) -> Any:
    if isinstance(outline, Runs):
        return {"size": [outline.height, outline.width], "counts": outline.counts}
    return [polygon.tolist() for polygon in outline]


def from_coco(segmentation: Any) -> Outline:
    """The reverse of ``as_coco``, without checks."""
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        return Runs(height, width, segmentation["counts"])
    return [array("d", polygon) for polygon in segmentation]


def fill(canvas: np.ndarray, outline: Outline, value: int) -> None:
    """Paint the pixels whose centres lie inside. OpenCV and Pillow would paint the edge too."""
    if isinstance(outline, Runs):
        canvas[outline.pixels() > 0] = value
        return
    for polygon in outline:
        starts = corners(polygon) - 0.5
        ends = np.roll(starts, -1, axis=0)
        first, last = (
            np.ceil(each).clip(0, canvas.shape[::-1]).astype(int) for each in (starts, ends)
        )
        (left, top), (right, bottom) = first.min(0), first.max(0)
        # Where each edge crosses each row of centres, a pixel's side changes.
        counts = np.abs(last[:, 1] - first[:, 1])
        edge = np.repeat(np.arange(len(starts)), counts)
        rows = (
            np.minimum(first, last)[edge, 1]
            + np.arange(len(edge))
            - (counts.cumsum() - counts)[edge]
        )
        (x, y), (run, rise) = starts[edge].T, (ends - starts)[edge].T
        columns = np.ceil(x + (rows - y) * run / rise).clip(left, right).astype(int)
        changes = np.zeros((bottom - top, right - left + 1), np.uint8)
        np.bitwise_xor.at(changes, (rows - top, columns - left), 1)
        inside = np.bitwise_xor.accumulate(changes, axis=1)[:, :-1].view(bool)
        canvas[top:bottom, left:right][inside] = value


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
