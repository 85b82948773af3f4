"""Deciding whether to tile an image, and at what scale."""

import io
import math
from contextlib import redirect_stdout, suppress
from functools import cached_property
from typing import NamedTuple

from mmengine.registry import DATASETS

from mmswin.data.images import read_header
from mmswin.errors import ArgumentError
from mmswin.inference.grid import Grid, Size
from mmswin.inference.predictor import Predictor

_LARGE_AREA_RATIO = 9  # three times the side of the model's own images
_LARGEST_WHOLE_INPUT = 2048**2
_LARGEST_OWN_TILE = 1024  # as the model sees it
_INPUT_SIDES = range(16, 4096 + 1)
_TILE_SIDES = range(32, 16384 + 1)
_SAMPLED_IMAGES = 50


class TileOptions(NamedTuple):
    side: int | None = None  # 0 takes every image whole
    scale: float | None = None
    overlap: float = 0.25


class Plan(NamedTuple):
    grid: Grid
    notes: tuple[str, ...] = ()  # what was decided and why, unless it goes without saying


class Tiler:
    """Cuts a large image so that the model sees it at the scale of the images that it knows."""

    def __init__(self, predictor: Predictor, options: TileOptions) -> None:
        self._predictor, self._options = predictor, options
        is_asked_for = bool(options.side) or options.scale is not None
        if is_asked_for and predictor.scope == "mmpretrain":
            raise ArgumentError("A classifier takes each image whole. Leave out the --tile flags.")
        if options.scale is not None and (options.side == 0 or not 0 < options.scale <= 16):
            raise ArgumentError("--tile-scale must be above 0 and at most 16, without --tile 0.")
        if not 0.05 <= options.overlap <= 0.5:
            raise ArgumentError(f"--tile-overlap must be from 0.05 to 0.5; got {options.overlap}.")
        self._asked_for = self._checked(options.side, options.scale) if is_asked_for else None

    def plan(self, size: Size, is_photograph: bool = False) -> Plan:
        whole, area = Grid.whole(size), math.prod(size)
        if self._asked_for:
            return self._tiled(size, *self._asked_for, "as asked")
        if self._options.side == 0 or self._predictor.scope == "mmpretrain":
            return Plan(whole)
        side, scale_for = self._input_side, self._predictor.pipeline.scale_for
        # This spares most runs the look at the config's data.
        if area <= 4 * side**2 and area * scale_for(size) ** 2 <= _LARGEST_WHOLE_INPUT:
            return Plan(whole)
        own = self._own_sizes
        usual = own[len(own) // 2] if own else (side, side)
        if area > max([_LARGE_AREA_RATIO * math.prod(usual), *map(math.prod, own)]):
            if is_photograph:
                note = "taken whole, as a camera's photograph; --tile-scale 1 tiles it"
                return Plan(whole, (note,))
            scale = scale_for(usual) if own else 1.0
            reason = (
                f"the scale of the config's test images, which are about {usual[1]}x{usual[0]}"
                if own
                else "full resolution, as the config's test images are not here to compare with"
            )
        else:
            scale, reason = scale_for(size), "the test pipeline's scale"
            if area * scale**2 <= _LARGEST_WHOLE_INPUT:
                return Plan(whole)
        scale = float(f"{scale:.3g}")  # so that the flags in the note repeat it exactly
        return self._tiled(size, round(side / scale), scale, f"{reason}; --tile 0 takes it whole")

    def _tiled(self, size: Size, side: int, scale: float, reason: str) -> Plan:
        grid = Grid(size, side, round(side * self._options.overlap), scale)
        note = (
            f"{size[1]}x{size[0]} pixels in {len(grid.columns)}x{len(grid.rows)} tiles "
            f"(--tile {side} --tile-scale {scale:.3g}): {reason}"
        )
        return Plan(grid, (note,))

    def _checked(self, side: int | None, scale: float | None) -> tuple[int, float]:
        side = side or round(self._input_side / (scale or 1))
        if side not in _TILE_SIDES:
            raise ArgumentError(
                f"A tile must have {_TILE_SIDES[0]} to {_TILE_SIDES[-1]} pixels a side; got "
                f"{side}. Change --tile or --tile-scale."
            )
        scale = scale or self._predictor.pipeline.scale_for((side, side))
        if round(side * scale) not in _INPUT_SIDES:
            raise ArgumentError(
                f"The model would see tiles of {round(side * scale)} pixels a side, and must see "
                f"{_INPUT_SIDES[0]} to {_INPUT_SIDES[-1]}. Change --tile or --tile-scale."
            )
        return side, scale

    @cached_property
    def _input_side(self) -> int:
        """The side of a large square after the test pipeline."""
        side = 2 * _LARGEST_OWN_TILE
        return min(round(side * self._predictor.pipeline.scale_for((side, side))), side // 2)

    @cached_property
    def _own_sizes(self) -> list[Size]:
        """The sizes of some of the config's test images, by area. Empty if they are not here."""
        sizes: list[Size] = []
        # A model is often used away from its data, and each data set fails in its own way then.
        with suppress(Exception), redirect_stdout(io.StringIO()):
            dataset = DATASETS.build({**self._predictor.dataset, "pipeline": []})
            for index in range(0, len(dataset), math.ceil(len(dataset) / _SAMPLED_IMAGES)):
                header = read_header(dataset.get_data_info(index)["img_path"])
                sizes.append((header.height, header.width))
        return sorted(sizes, key=math.prod)
