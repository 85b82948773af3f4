"""One token's attention in an equivariant Swin's layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmswin.equivariant.swin.centred import CentredAttention, centred_windows
from mmswin.explain.attention.windows import Weighted, operands, weights_in_window
from mmswin.ops.geometry import window_bias


def oriented_weights(layer: Any, x: Tensor, token: Sequence[int]) -> Weighted:
    """Each orientation's heads, over all their windows together. The edges are the upright one's.

    An orientation that is flipped has its padding before the map, at negative places.
    """
    size, frames = x.shape[1:3], layer.frames
    batches, padding = layer.project_in_frames(x)
    parts = {}
    for transposed, (members, batch) in enumerate(zip(frames.batches, batches, strict=True)):
        table = layer.frame_table(*size, transposed=bool(transposed))
        for orientation, qkv in zip(members, batch, strict=True):
            ends = [size[a] - 1 if a + 1 in frames.flips[orientation] else None for a in (0, 1)]
            given = operands(layer, qkv[None], padding, table)
            part = weights_in_window(layer, given, _flipped(token, ends))
            parts[orientation] = part._replace(places=_flipped(part.places, ends))

    rows, columns = (torch.cat([p.places[a] for p in parts.values()]).unique() for a in (0, 1))
    weights = torch.zeros(len(parts), layer.num_heads, len(rows), len(columns))
    for orientation, part in parts.items():
        down, across = map(torch.searchsorted, (rows, columns), part.places)
        weights[orientation][:, down[:, None], across] = part.weights.float()
    return parts[0]._replace(places=(rows, columns), weights=weights.flatten(0, 1))


def _flipped(places: Sequence[Any], ends: Sequence[int | None]) -> tuple[Any, Any]:
    down, across = (at if end is None else end - at for at, end in zip(places, ends, strict=True))
    return down, across


def centred_weights(layer: CentredAttention, x: Tensor, token: Sequence[int]) -> Weighted:
    window, is_shifted = layer.geometry.window, layer.geometry.shift[0] > 0
    edges = [
        np.array([0, *itertools.accumulate(centred_windows(length, window[0], is_shifted))])
        for length in x.shape[1:3]
    ]
    after = [np.searchsorted(lines, at, "right") for lines, at in zip(edges, token, strict=True)]
    rows, columns = (torch.arange(*e[n - 1 : n + 1]) for e, n in zip(edges, after, strict=True))
    row, column = token[0] - int(rows[0]), token[1] - int(columns[0])
    scores = []
    for part, table in layer.project(x):
        queries, keys, _ = layer.by_head(part)[0].cpu()[rows[:, None], columns].unbind(2)
        scale = layer.qk_scale or keys.shape[-1] ** -0.5
        bias = window_bias(table, window).cpu()[:, row * window[1] + column].unflatten(1, window)
        products = torch.einsum("hd,rchd->hrc", queries[row, column], keys)
        scores.append(scale * products + bias[:, : len(rows), : len(columns)])
    joined = torch.cat(scores)
    weights = joined.flatten(1).softmax(1).view_as(joined)
    return Weighted((rows, columns), weights, edges, is_shifted)
