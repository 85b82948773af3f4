"""Deciding whether to tile an image, and at what scale.

An image gets what ``mmswin test`` would give it, unless it is itself evidence of a large scene.
"""

import math
from functools import cached_property
from typing import NamedTuple

from mmswin.errors import ArgumentError
from mmswin.inference.grid import Grid, Size
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.runs.trained import CLASSIFICATION

_SCENE_PIXELS = 10**8
_LARGEST_WHOLE_INPUT = 2048**2
_LARGEST_OWN_TILE = 1024  # as the model sees it
# Of the training scale. A georeferenced image above the first is a chip like the training ones.
_SAME_SCALE, _FAR_SMALLER = 0.8, 0.4
_INPUT_SIDES = range(16, 4096 + 1)
_TILE_SIDES = range(32, 16384 + 1)


class Plan(NamedTuple):
    grid: Grid
    notes: tuple[str, ...] = ()  # what was decided and why, unless it goes without saying


class Tiler:
    """Cuts a large image so that the model sees it at the scale of the images that it knows."""

    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self._scale_for, self._overlap = predictor.pipeline.scale_for, options.tile_overlap
        self._typical_size = predictor.trained.run.images.typical_size
        is_classifier = predictor.task == CLASSIFICATION
        is_asked_for = bool(options.tile) or options.tile_scale is not None
        if is_asked_for and is_classifier:
            raise ArgumentError("A classifier takes each image whole. Leave out --tile.")
        self._takes_whole = is_classifier or options.tile == 0
        self._asked_for = self._checked(options.tile, options.tile_scale) if is_asked_for else None

    def plan(self, size: Size, is_georeferenced: bool = False) -> Plan:
        if self._asked_for:
            return self._tiled(size, *self._asked_for, "as asked")
        if self._takes_whole:
            return Plan(Grid.whole(size))
        area = math.prod(size)
        if area > _SCENE_PIXELS:
            evidence = "it has over 100 megapixels"
        elif area * self._scale_for(size) ** 2 > _LARGEST_WHOLE_INPUT:
            evidence = "the model would see more than 2,048x2,048 pixels at once"
        elif is_georeferenced and self._scale_for(size) < _SAME_SCALE * self._own_tiles[1]:
            evidence = "it is georeferenced"
        else:
            return Plan(Grid.whole(size), self._advice(size))
        return self._tiled(size, *self._own_tiles, f"as {evidence}; --tile 0 takes it whole")

    def _advice(self, size: Size) -> tuple[str, ...]:
        (side, trained_at), scale = self._own_tiles, self._scale_for(size)
        if not 0 < scale < _FAR_SMALLER * trained_at:
            return ()
        compared = " more than the training images were" if self._typical_size else ""
        return (
            f"{size[1]}x{size[0]} pixels are shrunk {trained_at / scale:.1f} times{compared}; if "
            f"small objects are missed, try --tile {side}",
        )

    def _tiled(self, size: Size, side: int, scale: float, reason: str) -> Plan:
        grid = Grid(size, side, round(side * self._overlap), scale)
        note = (
            f"{size[1]}x{size[0]} pixels in {len(grid.columns)}x{len(grid.rows)} tiles "
            f"(--tile {side} --tile-scale {scale:.3g}), {reason}"
        )
        return Plan(grid, (note,))

    def _checked(self, side: int | None, scale: float | None) -> tuple[int, float]:
        if scale is None and (side is True or side == self._own_tiles[0]):
            return self._own_tiles
        if side is None or side is True:
            side = round(self._input_side / (scale or 1))
        if side not in _TILE_SIDES:
            raise ArgumentError(
                f"A tile must have {_TILE_SIDES[0]} to {_TILE_SIDES[-1]} pixels a side; got "
                f"{side}. Change --tile or --tile-scale."
            )
        scale = scale or self._scale_for((side, side))
        if round(side * scale) not in _INPUT_SIDES:
            raise ArgumentError(
                f"The model would see tiles of {round(side * scale)} pixels a side, and must see "
                f"{_INPUT_SIDES[0]} to {_INPUT_SIDES[-1]}. Change --tile or --tile-scale."
            )
        return int(side), scale

    @cached_property
    def _own_tiles(self) -> tuple[int, float]:
        """The side and scale that show objects at the size that the model learned."""
        scale = self._scale_for(self._typical_size or (self._input_side, self._input_side))
        scale = float(f"{scale or 1:.3g}")  # so that the flags in a note repeat it exactly
        return max(round(self._input_side / scale), _TILE_SIDES[0]), scale

    @cached_property
    def _input_side(self) -> int:
        """The side of a large square after the test pipeline."""
        side = 2 * _LARGEST_OWN_TILE
        return min(round(side * self._scale_for((side, side))), side // 2)
