"""A pixel's attention, in the coordinates of its image."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import pseudo_collate

from mmswin.errors import ArgumentError, as_config_error
from mmswin.explain.attention.weights import Attended, attention_at
from mmswin.inference.grid import Window
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import Raster
from mmswin.runs.trained import SEGMENTATION


class View(NamedTuple):
    """The mean over the heads of a stage's unshifted, or its shifted, blocks. Pairs are (y, x)."""

    stage: int
    blocks: list[int]
    is_shifted: bool
    token_size: np.ndarray
    token: np.ndarray  # the corner of the one that attends
    places: list[np.ndarray]  # where each row and each column of its window starts
    weights: np.ndarray  # [rows, columns]
    on_padding: float  # the share that falls on no pixel
    grid: list[np.ndarray]  # the edges of all windows
    end: np.ndarray  # of what the backbone saw; padding follows

    def as_record(self) -> dict[str, Any]:
        return {
            "stage": self.stage + 1,
            "blocks": [block + 1 for block in self.blocks],
            "shifted": self.is_shifted,
            "token_height": float(self.token_size[0]),
            "token_width": float(self.token_size[1]),
            "tops": self.places[0].round(3).tolist(),
            "lefts": self.places[1].round(3).tolist(),
            "weights": self.weights.round(7).tolist(),
            "on_padding": round(self.on_padding, 7),
            "grid_y": self.grid[0].round(3).tolist(),
            "grid_x": self.grid[1].round(3).tolist(),
        }


def views_at(predictor: Predictor, raster: Raster, x: int, y: int) -> list[View]:
    """For the pixel in column ``x`` and row ``y``, in the tile that ``predict`` would give it."""
    backbone = predictor.module.backbone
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
    with as_config_error(f"The model of {predictor.trained.cfg.filename} cannot run"):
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
        found = attention_at(backbone, inputs[(..., *crop.slices)], *(point - corner))

    origin = (offset + corner) / scale
    end = np.minimum((tile.bottom, tile.right), origin + np.array(crop.size) / scale)
    found.sort(key=_panel)
    return [_view(list(alike), scale, origin, end) for _, alike in itertools.groupby(found, _panel)]


def _panel(attended: Attended) -> tuple[int, int]:
    return attended.stage, attended.block % 2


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


def _view(alike: list[Attended], scale: np.ndarray, origin: np.ndarray, end: np.ndarray) -> View:
    """``origin`` is the backbone's first pixel in the image, and ``end`` where padding begins."""
    first = alike[0]
    size = first.stride / scale
    weights = torch.stack([one.weights for one in alike]).double().mean((0, 1)).numpy()
    places = [origin[axis] + size[axis] * first.places[axis].numpy() for axis in (0, 1)]
    outside = [(places[a] > end[a] - 1e-6) | (first.places[a].numpy() < 0) for a in (0, 1)]
    is_padding = outside[0][:, None] | outside[1]
    return View(
        stage=first.stage,
        blocks=[one.block for one in alike],
        is_shifted=first.is_shifted,
        token_size=size,
        token=origin + size * first.token,
        places=places,
        weights=weights,
        on_padding=float(weights[is_padding].sum()),
        grid=[origin[axis] + size[axis] * first.edges[axis] for axis in (0, 1)],
        end=end,
    )
