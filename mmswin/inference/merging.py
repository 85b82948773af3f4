"""One list of objects from overlapping tiles, with none doubled and none cut.

Sightings from different tiles are one object if they agree where both tiles look. An object is
reported as the best tile that saw all of it. If there is none, the detector looks again through a
tile centred on the object. Only an object too large for that is joined from its pieces.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mmswin.inference.grid import Box, Grid, Window
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection

_SAME_OBJECT_IOU = 0.5
_OTHER_CLASS_WEIGHT = 0.5  # a piece is easily taken for another class, so it still counts
_SECOND_LOOK_SCORE = 0.2


class _Sighting(NamedTuple):
    found: Detection
    tile: Window
    is_cut: bool


def find_objects(detect: Callable[[Window], list[Detection]], grid: Grid) -> list[Detection]:
    """The objects of the whole image, best first."""

    def look(tile: Window) -> list[_Sighting]:
        return [_Sighting(one, tile, not grid.is_clear(one.box, tile)) for one in detect(tile)]

    seen = [sighting for tile in grid.tiles() for sighting in look(tile)]
    if grid.tile_count == 1:
        found = [sighting.found for sighting in seen]
    else:
        groups = _objects(seen, grid)
        if more := _second_looks(groups, look, grid):
            groups = _objects(seen + more, grid)
        found = [_seen_whole(group) or _joined(group) for group in groups]
    return sorted(found, key=lambda one: -one.score)


def _second_looks(
    groups: list[list[_Sighting]], look: Callable[[Window], list[_Sighting]], grid: Grid
) -> list[_Sighting]:
    wanted: dict[Window, list[_Sighting]] = {}
    for group in groups:
        if _seen_whole(group) is None:
            joined = _joined(group)
            tile = grid.centred_on(joined.box)
            if joined.score >= _SECOND_LOOK_SCORE and grid.is_clear(joined.box, tile):
                wanted.setdefault(tile, []).extend(group)
    return [
        sighting
        for tile in sorted(wanted, key=lambda tile: tile.top)  # the order of the file
        for sighting in look(tile)
        if not sighting.is_cut and any(_agreement(sighting, piece) for piece in wanted[tile])
    ]


def _objects(seen: list[_Sighting], grid: Grid) -> list[list[_Sighting]]:
    """The sightings of each object. One tile's are never joined: the model has told them apart."""
    groups = [{sighting.tile: index} for index, sighting in enumerate(seen)]
    for _, first, second in sorted(_links(seen), reverse=True):
        ours, theirs = groups[first], groups[second]
        if ours.keys().isdisjoint(theirs):
            ours.update(theirs)
            for index in theirs.values():
                groups[index] = ours
    distinct = {id(group): [seen[index] for index in group.values()] for group in groups}
    return [group for group in distinct.values() if not _is_disproved(group, grid)]


def _links(seen: list[_Sighting]) -> Iterator[tuple[float, int, int]]:
    """The pairs that may be one object, each with how sure that is."""
    import shapely  # comes with mmdet

    boxes = shapely.box(*np.reshape([sighting.found.box for sighting in seen], (-1, 4)).T)
    tree = shapely.STRtree(boxes)
    for first, ours in enumerate(seen):
        for second in tree.query(boxes[first]).tolist():
            theirs = seen[second]
            if first < second and ours.tile != theirs.tile and (fit := _agreement(ours, theirs)):
                weight = 1 if ours.found.label == theirs.found.label else _OTHER_CLASS_WEIGHT
                yield fit * weight * math.sqrt(ours.found.score * theirs.found.score), first, second


def _agreement(ours: _Sighting, theirs: _Sighting) -> float:
    """The IoU of two sightings where both tiles look, or 0 if they are not of one object."""
    shared = ours.tile.shared_with(theirs.tile)
    boxes = [_clipped(sighting.found.box, shared) for sighting in (ours, theirs)]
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
        sighting.is_cut and common[axis + 2] - common[axis] >= 0.8 * (box[axis + 2] - box[axis])
        for sighting, box in zip((ours, theirs), boxes, strict=True)
        for axis in (0, 1)
    )
    return iou if iou > _SAME_OBJECT_IOU or is_slanted else 0.0


def _is_disproved(group: list[_Sighting], grid: Grid) -> bool:
    """Whether these are pieces at an edge, where a tile with a clear view found nothing."""
    if not all(sighting.is_cut for sighting in group):
        return False
    left, top, right, bottom = box = _hull(group)
    return grid.is_clear(box, grid.tile_at((left + right) / 2, (top + bottom) / 2))


def _seen_whole(group: list[_Sighting]) -> Detection | None:
    """The best sighting that no edge cuts, from a tile that also holds all the cut ones."""
    pieces = [sighting.found.box for sighting in group if sighting.is_cut]
    whole = [
        sighting.found
        for sighting in group
        if not sighting.is_cut and all(_clipped(box, sighting.tile) == list(box) for box in pieces)
    ]
    return max(whole, key=lambda found: found.score, default=None)


def _joined(group: list[_Sighting]) -> Detection:
    pieces = [sighting.found for sighting in group]
    chief = max(pieces, key=lambda piece: piece.score * _area(piece.box))
    masks = [piece.mask for piece in pieces if piece.mask]
    return chief._replace(box=_hull(group), mask=Mask.union(masks) if masks else None)


def _hull(group: list[_Sighting]) -> Box:
    left, top, right, bottom = zip(*(sighting.found.box for sighting in group), strict=True)
    return [min(left), min(top), max(right), max(bottom)]


def _clipped(box: Box, bounds: Box) -> Box:
    return [*map(max, box[:2], bounds[:2]), *map(min, box[2:], bounds[2:])]


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
