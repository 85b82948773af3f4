"""What a backbone is given around one pixel of an image, and where in the image that lies."""

from typing import NamedTuple

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.inference.grid import Window
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import Raster
from mmswin.runs.trained import SEGMENTATION


class Sight(NamedTuple):
    """Pairs are (y, x)."""

    inputs: Tensor  # [C, H, W]
    point: np.ndarray  # the pixel's centre in the inputs
    scale: np.ndarray  # pixels of the inputs per pixel of the image
    origin: np.ndarray  # the inputs' first corner in the image
    end: np.ndarray  # where in the image padding begins


def sight_at(predictor: Predictor, raster: Raster, x: int, y: int) -> Sight:
    """For the pixel in column ``x`` and row ``y``, in the tile that ``predict`` would give it."""
    height, width = raster.grid.size
    if not (0 <= x < width and 0 <= y < height):
        raise ArgumentError(
            f"--at {x},{y} is outside {raster.origin}, where X runs from 0 to {width - 1} and Y "
            f"from 0 to {height - 1}."
        )
    tile = raster.grid.tile_at(x + 0.5, y + 0.5)
    given = raster.read(tile), raster.origin, raster.grid.scale
    scale, offset = predictor.pipeline.place(*given)
    offset = offset + scale * (tile.top, tile.left)
    batch = pseudo_collate(predictor.prepare(given[0], tile, *given[1:]).views)
    inputs = predictor.module.data_preprocessor(batch, False)["inputs"][0]
    point = scale * (y + 0.5, x + 0.5) - offset
    if (point < 0).any() or (point >= inputs.shape[1:]).any():
        top, left = np.ceil(offset / scale).astype(int)
        bottom, right = ((offset + inputs.shape[1:]) / scale).astype(int) - 1
        raise ArgumentError(
            f"The test pipeline crops --at {x},{y} away. Choose X from {left} to "
            f"{min(right, width - 1)} and Y from {top} to {min(bottom, height - 1)}."
        )
    crop = _sliding_crop(predictor, inputs.shape[1:], point)
    corner = np.array([crop.top, crop.left])
    origin = (offset + corner) / scale
    end = np.minimum((tile.bottom, tile.right), origin + np.array(crop.size) / scale)
    return Sight(inputs[(..., *crop.slices)], point - corner, scale, origin, end)


def _sliding_crop(predictor: Predictor, size: torch.Size, point: np.ndarray) -> Window:
    """The input; or, if a segmentor slides over it, the crop whose centre is nearest the point."""
    settings = getattr(predictor.module, "test_cfg", None) or {}
    if predictor.task != SEGMENTATION or settings.get("mode") != "slide":
        return Window(0, 0, size[1], size[0])
    crop_starts, spans = getattr(predictor.module, "crop_starts", _stock_starts), []
    for length, side, stride, at in zip(
        size, settings["crop_size"], settings["stride"], point, strict=True
    ):
        starts = np.array(crop_starts(length, side, stride))
        start = int(starts[np.abs(starts + side / 2 - at).argmin()])
        spans.append((start, min(start + side, length)))
    (top, bottom), (left, right) = spans
    return Window(left, top, right, bottom)


def _stock_starts(length: int, crop: int, stride: int) -> list[int]:
    return [*range(0, length - crop, stride), max(length - crop, 0)]
