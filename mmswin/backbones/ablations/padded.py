"""Shifted windows without the cyclic shift: the paper's naive way."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.backbones.ablations.terms import AblatedAttention
from mmswin.ops.backends import graph
from mmswin.ops.geometry import SHIFT_MASK, Axis, crop_bias_table, window_bias


class PaddedAttention(AblatedAttention):
    """Pads the partial windows at the map's edges to whole ones, and masks what that adds.

    The result is the cyclic shift's, from one more row and column of windows.
    """

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width, _ = x.shape
        if graph.must_fit(self.geometry, x, self.small_map, self.backend):
            return super().forward(x)  # the margins would depend on the size
        geometry = self.geometry.for_map(height, width, self.small_map)
        if geometry.shift == (0, 0):
            return super().forward(x)
        rows, columns = geometry.axes(height, width)
        (top, bottom), (left, right) = _margins(rows), _margins(columns)
        qkv, _ = self.project(F.pad(x, (0, 0, left, right, top, bottom)))

        is_added = _is_added(rows, x)[:, None, :, None] | _is_added(columns, x)[None, :, None, :]
        down, across = is_added.shape[:2]
        windows, tokens = down * across, rows.window * columns.window
        mask = is_added.reshape(windows, 1, 1, tokens) * SHIFT_MASK
        table = crop_bias_table(self.bias_table(), self.geometry.window, geometry.window)
        bias = window_bias(table, geometry.window) + mask

        # Windows count as heads, so that all images share one bias.
        heads, dims = self.num_heads, self.channels // self.num_heads
        parts = qkv.reshape(batch, down, rows.window, across, columns.window, 3, heads, dims)
        parts = parts.permute(5, 0, 1, 3, 6, 2, 4, 7)
        query, key, value = parts.reshape(3, batch, windows * heads, tokens, dims).unbind(0)
        attended = self.attend(query, key, value, bias.flatten(0, 1)[None])

        attended = attended.reshape(batch, down, across, heads, rows.window, columns.window, dims)
        attended = attended.permute(0, 1, 4, 2, 5, 3, 6).reshape(*qkv.shape[:3], self.channels)
        return self.project_out(attended)[:, top : top + height, left : left + width]


def _margins(axis: Axis) -> tuple[int, int]:
    """The padding before and after the map that makes a window start at ``shift``."""
    return -axis.shift % axis.window, axis.period - axis.length + axis.shift


def _is_added(axis: Axis, like: Tensor) -> Tensor:
    """``[windows, window]``. Swin's own padding to whole windows stays unmasked, as ever."""
    before, after = _margins(axis)
    positions = torch.arange(-before, axis.length + after, device=like.device)
    return ((positions < 0) | (positions >= axis.period)).view(-1, axis.window)
