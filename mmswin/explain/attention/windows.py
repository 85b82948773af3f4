"""One token's attention weights in a layer whose windows are those of the cyclic shift."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmswin.backbones.ablations import AblatedAttention
from mmswin.backbones.swin import WindowAttention
from mmswin.ops.fusion import project_padding
from mmswin.ops.geometry import SHIFT_MASK, Axis, crop_bias_table, window_bias

# What a layer hands to ``window_attention``: qkv, its padding, the bias table and the scale.
Operands = tuple[Tensor, Tensor | None, Tensor, float]


class Weighted(NamedTuple):
    """Pairs are (down, across), and counted in tokens."""

    places: tuple[Tensor, Tensor]  # the window's rows and columns; padding lies outside the map
    weights: Tensor  # [heads, rows, columns]; each head's add up to 1
    edges: Sequence[np.ndarray]  # of all windows, with the parts of a wrapped one counted apart
    is_shifted: bool


def ordinary_weights(layer: Any, x: Tensor, token: Sequence[int]) -> Weighted:
    if isinstance(layer, AblatedAttention):
        return weights_in_window(layer, (*layer.project(x), layer.bias_table(), layer.scale), token)
    is_v1 = isinstance(layer, WindowAttention)
    table = layer.relative_position_bias_table if is_v1 else layer.bias_table(*x.shape[1:3])
    given = operands(layer, layer.qkv(x), project_padding(layer.qkv, x), table)
    return weights_in_window(layer, given, token)


def operands(layer: Any, qkv: Tensor, padding: Tensor | None, table: Tensor) -> Operands:
    """From what the layer's projection gives."""
    if isinstance(layer, WindowAttention):
        return qkv, padding, table, layer.scale
    qkv, padding = layer.add_bias(qkv, padding)
    return layer.normalise(qkv), None if padding is None else layer.normalise(padding), table, 1.0


def weights_in_window(layer: Any, given: Operands, token: Sequence[int]) -> Weighted:
    qkv, padded, table, scale = given
    _, height, width, _ = qkv.shape
    geometry = layer.geometry.for_map(height, width, layer.small_map)
    axes = geometry.axes(height, width)
    (rows, row, rows_apart), (columns, column, columns_apart) = (
        _window_around(axis, position) for axis, position in zip(axes, token, strict=True)
    )
    window = qkv[0, rows.clamp(max=height - 1)[:, None], columns.clamp(max=width - 1)].cpu()
    is_padding = (rows >= height)[:, None] | (columns >= width)
    window[is_padding] = 0 if padded is None else padded.cpu()

    queries, keys, _ = window.unflatten(-1, (3, layer.num_heads, -1)).unbind(2)
    scores = scale * torch.einsum("hd,rchd->hrc", queries[row, column], keys)
    table = crop_bias_table(table, layer.geometry.window, geometry.window)
    bias = window_bias(table, geometry.window).cpu()
    scores += bias[:, row * len(columns) + column].view_as(scores)
    scores += SHIFT_MASK * (rows_apart[:, None] | columns_apart)
    weights = scores.flatten(1).softmax(1).view_as(scores)
    return Weighted((rows, columns), weights, [*map(_edges, axes)], any(geometry.shift))


def _window_around(axis: Axis, position: int) -> tuple[Tensor, int, Tensor]:
    """The positions in a position's window, its own index there, and which the shift masks."""
    slot = axis.slot(torch.tensor(position))
    slots = slot // axis.window * axis.window + torch.arange(axis.window)
    return axis.source(slots), int(slot % axis.window), axis.wrapped(slots) != axis.wrapped(slot)


def _edges(axis: Axis) -> np.ndarray:
    starts = axis.source(torch.arange(axis.windows) * axis.window).numpy()
    return np.unique([0, *starts, axis.period])
