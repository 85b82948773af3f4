"""Shifted-window attention as the paper describes it. Every other back end is tested against it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SHIFT_MASK, WindowGeometry, window_bias
from mmswin.ops.precision import at_least_float32, autocast_off


def run(call: AttentionCall) -> Tensor:
    window, shift, pad_after_shift = call.geometry
    _, height, width, _ = call.qkv.shape

    up_left = (-shift[0], -shift[1])
    if pad_after_shift:
        x = pad(call.qkv.roll(up_left, dims=(1, 2)), window, call.pad_value)
    else:
        x = pad(call.qkv, window, call.pad_value).roll(up_left, dims=(1, 2))

    with autocast_off(x):
        windows = at_least_float32(partition(x, window))
        by_head = windows.unflatten(3, (3, call.heads, call.head_dims))
        query, key, value = by_head.permute(3, 0, 1, 4, 2, 5).unbind()  # [B, windows, heads, N, D]
        scores = (query * call.scale) @ key.transpose(3, 4)
        scores = scores + window_bias(call.bias_table, window).to(scores.dtype)
        if shift != (0, 0):
            scores = scores + shift_mask(x, call.geometry).to(scores.dtype)
        attended = F.dropout(scores.softmax(4), call.dropout_p) @ value

    x = reverse(attended.transpose(2, 3).flatten(3), window, x.shape[1], x.shape[2]).to(x.dtype)
    if pad_after_shift:
        return x[:, :height, :width].roll(shift, dims=(1, 2))
    return x.roll(shift, dims=(1, 2))[:, :height, :width].contiguous()


def pad(x: Tensor, window: tuple[int, int], token: Tensor) -> Tensor:
    """Fill a map up to whole windows with copies of ``token``, at the right and the bottom."""
    batch, height, width, _ = x.shape
    bottom, right = -height % window[0], -width % window[1]
    x = torch.cat([x, token.expand(batch, height, right, -1)], dim=2)
    return torch.cat([x, token.expand(batch, bottom, width + right, -1)], dim=1)


def partition(x: Tensor, window: tuple[int, int]) -> Tensor:
    """``[B, H, W, C]`` to ``[B, windows, N, C]``, for windows of N tokens."""
    x = x.unflatten(2, (x.shape[2] // window[1], window[1]))
    x = x.unflatten(1, (x.shape[1] // window[0], window[0]))
    return x.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def reverse(windows: Tensor, window: tuple[int, int], height: int, width: int) -> Tensor:
    """The inverse of ``partition``."""
    x = windows.unflatten(2, window).unflatten(1, (height // window[0], width // window[1]))
    return x.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def shift_mask(x: Tensor, geometry: WindowGeometry) -> Tensor:
    """``[windows, 1, N, N]``: keeps tokens that the shift wrapped around apart from the others."""
    _, height, width, _ = x.shape
    row_wrapped = torch.arange(height, device=x.device) >= height - geometry.shift[0]
    column_wrapped = torch.arange(width, device=x.device) >= width - geometry.shift[1]
    regions = 2 * row_wrapped[:, None] + column_wrapped
    regions = partition(regions[None, :, :, None], geometry.window)[0]  # [windows, N, 1]
    return SHIFT_MASK * (regions != regions.transpose(1, 2))[:, None]


def refusal(call: AttentionCall) -> str | None:
    return None
