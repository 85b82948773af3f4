"""Attention for recorded graphs: standard operators, few copies, and no branch on a size.

One gather pads, shifts, partitions and splits the heads, and one more undoes all that.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SHIFT_MASK, Axis, WindowGeometry, window_bias
from mmswin.ops.precision import at_least_float32, autocast_off
from mmswin.ops.tracing import is_deploying, may_vary, smaller

# From [B, windows, heads, N, D] queries, keys and values, and a bias of [(windows,) heads, N, N].
Attend = Callable[[Tensor, Tensor, Tensor, Tensor, AttentionCall], Tensor]


def refusal(call: AttentionCall) -> str | None:
    return None


def must_fit(geometry: WindowGeometry, x: Tensor, small_map: str, backend: str) -> bool:
    """Whether a graph has to apply the small-map rule itself, because ``x`` may have any size."""
    height, width = x.shape[1:3]
    if small_map == "shift" or backend not in ("auto", "reference", "graph"):
        return False
    if not may_vary(height, width):
        return False
    # torch.compile may branch. Large maps get a graph of their own, with the fast back ends.
    return is_deploying() or smaller(height, width) <= max(geometry.window)


def spelled_out(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, call: AttentionCall
) -> Tensor:
    query, key, value = map(at_least_float32, (query, key, value))
    scores = (query * call.scale) @ key.transpose(3, 4) + bias.to(query.dtype)
    return F.dropout(scores.softmax(4), call.dropout_p, call.dropout_p > 0) @ value


def run(
    call: AttentionCall, used: WindowGeometry | None = None, attend: Attend = spelled_out
) -> Tensor:
    """``used`` is what a small-map rule leaves of the call's geometry. It may be symbolic.

    Windows keep their full shape, and the tokens that a shrunk one lacks are masked.
    """
    qkv, device = call.qkv, call.qkv.device
    heads, head_dims = int(call.heads), int(call.head_dims)
    full_rows, full_columns = call.geometry.window
    batch, height, width = qkv.shape[:3]
    rows, columns = (used or call.geometry).axes(height, width)
    count, area, across = height * width, full_rows * full_columns, columns.windows

    # A spare window keeps a symbolic count above 1, which torch would treat as a special case.
    spare = 0 if torch.jit.is_tracing() else 1
    window = torch.arange(rows.windows * across + spare, device=device)
    window_row = _quotient(window, across)
    window_column = window - window_row * across
    row = rows.source(window_row[:, None] * rows.window + torch.arange(full_rows, device=device))
    column = columns.source(
        window_column[:, None] * columns.window + torch.arange(full_columns, device=device)
    )
    # Padding is one more token, after the map's.
    column = column + (column >= width).long() * count
    token = ((row * width)[:, :, None] + column[:, None, :]).clamp(max=count)

    padding = call.pad_value.expand(batch, 1, 3 * heads * head_dims)
    vectors = torch.cat([qkv.reshape(batch, count, 3 * heads * head_dims), padding], dim=1)
    vectors = vectors.reshape(batch, (count + 1) * 3 * heads, head_dims)
    first = token.flatten(1)[:, None] * (3 * heads)
    head = torch.arange(heads, device=device)
    query, key, value = (vectors[:, first + (part * heads + head)[:, None]] for part in range(3))

    with autocast_off(qkv):
        bias = at_least_float32(window_bias(call.bias_table, call.geometry.window))
        if used is not None:
            row_unused = torch.arange(full_rows, device=device) >= rows.window
            column_unused = torch.arange(full_columns, device=device) >= columns.window
            bias = bias.masked_fill((row_unused[:, None] | column_unused).reshape(area), -torch.inf)
        if call.geometry.shift != (0, 0):
            kind = (
                2 * (window_row == rows.windows - 1).long() + (window_column == across - 1).long()
            )
            apart = _apart(rows, columns, call.geometry.window, device)
            bias = (bias + apart.to(bias.dtype) * SHIFT_MASK)[kind]
        attended = attend(query, key, value, bias, call)

    row_start = _starts(rows, across * heads * area, full_columns, device)
    column_start = _starts(columns, heads * area, 1, device)
    place = (row_start[:, None] + column_start)[:, :, None] + head * area
    attended = attended.flatten(1, 3)[:, place]
    return attended.reshape(batch, height, width, heads * head_dims).to(qkv.dtype)


def _apart(rows: Axis, columns: Axis, full: tuple[int, int], device: torch.device) -> Tensor:
    """``[4, 1, N, N]``: the shift mask inside, in the last column, in the last row, and in both."""
    row = (torch.arange(full[0], device=device) >= rows.window - rows.shift).long()
    column = (torch.arange(full[1], device=device) >= columns.window - columns.shift).long()
    last = torch.arange(2, device=device)
    region = 2 * last.view(2, 1, 1, 1) * row[:, None] + last.view(2, 1, 1) * column
    region = region.reshape(4, 1, full[0] * full[1])
    return region[:, :, :, None] != region[:, :, None, :]


def _starts(axis: Axis, window_step: int, token_step: int, device: torch.device) -> Tensor:
    """This axis's share of where each position's result lies."""
    slot = axis.slot(torch.arange(axis.length, device=device))
    window = _quotient(slot, axis.window)
    return window * window_step + (slot - window * axis.window) * token_step


def _quotient(values: Tensor, divisor: int) -> Tensor:
    """``//`` for values that are not negative. ONNX needs ten operators to round down."""
    # Inductor, in turn, fails on a truncating division by a symbolic size.
    return torch.div(values, divisor, rounding_mode="trunc" if torch.jit.is_tracing() else "floor")
