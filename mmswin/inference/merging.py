"""One map of labels from overlapping tiles, or one list of objects with none doubled or cut.

Candidates from different tiles are one object if they agree where both tiles look. An object is
reported as the best tile that saw all of it. If there is none, the detector looks again through a
tile centred on the object. Only an object too large for that is joined from its pieces.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mmswin.inference.grid import Box, Grid, Window
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection

_SAME_OBJECT_IOU = 0.5
_OTHER_CLASS_WEIGHT = 0.5  # a piece is easily taken for another class, so it still counts
_SECOND_LOOK_SCORE = 0.2


class _Candidate(NamedTuple):
    found: Detection
    tile: Window
    is_cut: bool


def join_labels(tiles: Iterable[np.ndarray], grid: Grid) -> Iterator[np.ndarray]:
    """The image's labels from those of ``grid.tiles()``, in a band for each row of tiles.

    A pixel in two cores gets the lower of its labels, since choosing a tile would favour a side.
    """
    tiles, rows = iter(tiles), grid.rows
    shared = None  # with the row of tiles before
    for row, below in zip(rows, [*rows[1:], None], strict=True):
        for column in grid.columns:
            core = Window(column.core.start, row.core.start, column.core.stop, row.core.stop)
            labels = next(tiles)[core.counted_from(column.start, row.start).slices]
            if column.start == 0:
                most = np.iinfo(labels.dtype).max
                band = np.full((len(row.core), grid.size[1]), most, labels.dtype)
                if shared is not None:
                    band[: len(shared)] = shared
            place = band[:, column.core.start : column.core.stop]
            np.minimum(place, labels, out=place)
        if below is not None:
            seam = below.core.start - row.core.start
            band, shared = band[:seam], band[seam:].copy()
        yield band
        del band, place  # before the next is made


def find_objects(
    detect: Callable[[Sequence[Window]], Iterable[list[Detection]]], grid: Grid
) -> list[Detection]:
    """The objects of the whole image, best first. ``detect`` gives those of each window."""

    def look(tiles: Sequence[Window]) -> list[_Candidate]:
        return [
            _Candidate(one, tile, not grid.is_clear(one.box, tile))
            for tile, found in zip(tiles, detect(tiles), strict=True)
            for one in found
        ]

    seen = look(list(grid.tiles()))
    if grid.tile_count == 1:
        found = [candidate.found for candidate in seen]
    else:
        groups = _objects(seen, grid)
        if more := _second_looks(groups, look, grid):
            groups = _objects(seen + more, grid)
        found = [_seen_whole(group) or _joined(group) for group in groups]
    return sorted(found, key=lambda one: -one.score)


def _second_looks(
    groups: list[list[_Candidate]], look: Callable[[Sequence[Window]], list[_Candidate]], grid: Grid
) -> list[_Candidate]:
    wanted: dict[Window, list[_Candidate]] = {}
    for group in groups:
        if _seen_whole(group) is None:
            joined = _joined(group)
            tile = grid.centred_on(joined.box)
            if joined.score >= _SECOND_LOOK_SCORE and grid.is_clear(joined.box, tile):
                wanted.setdefault(tile, []).extend(group)
    return [
        candidate
        for candidate in look(sorted(wanted, key=lambda tile: tile.top))  # the order of the file
        if not candidate.is_cut
        and any(_agreement(candidate, piece) for piece in wanted[candidate.tile])
    ]


def _objects(seen: list[_Candidate], grid: Grid) -> list[list[_Candidate]]:
    """The candidates of each object. One tile's are never joined: the model has told them apart."""
    groups = [{candidate.tile: index} for index, candidate in enumerate(seen)]
    for _, first, second in sorted(_links(seen), reverse=True):
        ours, theirs = groups[first], groups[second]
        if ours.keys().isdisjoint(theirs):
            ours.update(theirs)
            for index in theirs.values():
                groups[index] = ours
    distinct = {id(group): [seen[index] for index in group.values()] for group in groups}
    return [group for group in distinct.values() if not _is_disproved(group, grid)]


def _links(seen: list[_Candidate]) -> Iterator[tuple[float, int, int]]:
    """The pairs that may be one object, each with how sure that is."""
    import shapely  # comes with mmdet

    boxes = shapely.box(*np.reshape([candidate.found.box for candidate in seen], (-1, 4)).T)
    tree = shapely.STRtree(boxes)
    for first, ours in enumerate(seen):
        for second in tree.query(boxes[first]).tolist():
            theirs = seen[second]
            if first < second and ours.tile != theirs.tile and (fit := _agreement(ours, theirs)):
                weight = 1 if ours.found.label == theirs.found.label else _OTHER_CLASS_WEIGHT
                yield fit * weight * math.sqrt(ours.found.score * theirs.found.score), first, second


def _agreement(ours: _Candidate, theirs: _Candidate) -> float:
    """The IoU of two candidates where both tiles look, or 0 if they are not of one object."""
    shared = ours.tile.shared_with(theirs.tile)
    boxes = [_clipped(candidate.found.box, shared) for candidate in (ours, theirs)]
    common = _clipped(*boxes)
    if not _area(common):
        return 0.0
    iou = _area(common) / (sum(map(_area, boxes)) - _area(common))
    if ours.found.mask and theirs.found.mask:
        masks = [ours.found.mask.within(shared), theirs.found.mask.within(shared)]
        if all(mask.area for mask in masks):
            either = Mask.union(masks).area
            by_masks = (masks[0].area + masks[1].area - either) / either
            # Thin masks overlap little even when they are of one object.
            iou = max(by_masks, (by_masks + iou) / 2)
            return iou if iou > _SAME_OBJECT_IOU else 0.0
    # The boxes of a slanted object's pieces share only a corner, but that crosses the overlap.
    is_slanted = ours.found.label == theirs.found.label and any(
        candidate.is_cut and common[axis + 2] - common[axis] >= 0.8 * (box[axis + 2] - box[axis])
        for candidate, box in zip((ours, theirs), boxes, strict=True)
        for axis in (0, 1)
    )
    return iou if iou > _SAME_OBJECT_IOU or is_slanted else 0.0


def _is_disproved(group: list[_Candidate], grid: Grid) -> bool:
    """Whether these are pieces at an edge, where a tile with a clear view found nothing."""
    if not all(candidate.is_cut for candidate in group):
        return False
    left, top, right, bottom = box = _hull(group)
    return grid.is_clear(box, grid.tile_at((left + right) / 2, (top + bottom) / 2))


def _seen_whole(group: list[_Candidate]) -> Detection | None:
    """The best candidate that no edge cuts, from a tile that also holds all the cut ones."""
    pieces = [candidate.found.box for candidate in group if candidate.is_cut]
    whole = [
        candidate.found
        for candidate in group
        if not candidate.is_cut
        and all(_clipped(box, candidate.tile) == list(box) for box in pieces)
    ]
    return max(whole, key=lambda found: found.score, default=None)


def _joined(group: list[_Candidate]) -> Detection:
    pieces = [candidate.found for candidate in group]
    chief = max(pieces, key=lambda piece: piece.score * _area(piece.box))
    masks = [piece.mask for piece in pieces if piece.mask]
    return chief._replace(box=_hull(group), mask=Mask.union(masks) if masks else None)


def _hull(group: list[_Candidate]) -> Box:
    left, top, right, bottom = zip(*(candidate.found.box for candidate in group), strict=True)
    return [min(left), min(top), max(right), max(bottom)]


def _clipped(box: Box, bounds: Box) -> Box:
    return [*map(max, box[:2], bounds[:2]), *map(min, box[2:], bounds[2:])]


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
