"""The eight quarter turns and flips of an image, on its arrays and its coordinates.

A size is the (height, width) before the turn. A point is (x, y), from the top left corner.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mmswin.equivariant.groups import Element, Group

TURNS = Group.named("D4").elements  # the identity is first


def turn_pixels(turn: Element, pixels: np.ndarray) -> np.ndarray:
    """A turned copy of an array whose first axes are rows and columns."""
    return np.rot90(pixels[:, ::-1] if turn.mirrored else pixels, int(turn.angle // 90)).copy()


def turn_size(turn: Element, size: Sequence[int]) -> tuple[int, int]:
    return (size[1], size[0]) if turn.angle % 180 else (size[0], size[1])


def turn_points(turn: Element, points: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """``[N, 2]``."""
    columns = [
        size[1 - axis] - points[:, axis] if is_reversed else points[:, axis]
        for axis, is_reversed in _sources(turn)
    ]
    return np.stack(columns, axis=1)


def turn_boxes(turn: Element, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """``[N, 4]`` as x1, y1, x2, y2, or several such boxes in each row."""
    corners = boxes.unflatten(1, (boxes.shape[1] // 4, 2, 2))
    spans = [
        size[1 - axis] - corners[..., axis].flip(-1) if is_reversed else corners[..., axis]
        for axis, is_reversed in _sources(turn)
    ]
    return torch.stack(spans, dim=-1).flatten(1)


def symmetric_starts(length: int, crop: int, stride: int) -> list[int]:
    """Where crops start, at most ``stride`` apart, and the same from either end."""
    span = max(length - crop, 0)
    steps = math.ceil(span / stride)
    steps += steps % 2 == 0 and span % 2 == 1  # no crop can lie in the very middle
    half = [span * step // max(steps, 1) for step in range(steps // 2 + 1)]
    starts = sorted({*half, *(span - start for start in half)})
    # Rounding both halves outward can leave the middle gap one too wide.
    middle = len(starts) // 2
    if len(starts) % 2 == 0 and starts[middle] - starts[middle - 1] > stride:
        starts = sorted({*starts, span // 2, span - span // 2})
    return starts


@cache
def _sources(turn: Element) -> list[tuple[int, bool]]:
    """For the new x and y: which old one each is, and whether it counts from the other end."""
    rows = turn.matrix().round().tolist()
    return [(int(row[0] != 0), sum(row) < 0) for row in reversed(rows)]
