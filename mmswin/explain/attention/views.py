"""A pixel's attention in a Swin, in the coordinates of its image."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch

from mmswin.backbones import SwinTransformer
from mmswin.explain.attention.sight import Sight
from mmswin.explain.attention.weights import Attended, attention_at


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


def window_views(backbone: SwinTransformer, sight: Sight) -> list[View]:
    found = sorted(attention_at(backbone, sight.inputs, *sight.point), key=_panel)
    return [_view(list(alike), sight) for _, alike in itertools.groupby(found, _panel)]


def _panel(attended: Attended) -> tuple[int, int]:
    return attended.stage, attended.block % 2


def _view(alike: list[Attended], sight: Sight) -> View:
    first, origin, end = alike[0], sight.origin, sight.end
    size = first.stride / sight.scale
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
