"""Attention spelled out in standard operators: the definition.

It never branches on a size, so one recorded graph serves every input size.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SHIFT_MASK, window_bias
from mmswin.ops.precision import at_least_float32, autocast_off
from mmswin.ops.tracing import is_tracing


def refusal(call: AttentionCall) -> str | None:
    return None


def run(call: AttentionCall) -> Tensor:
    qkv, geometry, device = call.qkv, call.geometry, call.qkv.device
    rows, columns = geometry.axes(qkv.shape[1], qkv.shape[2])

    # A spare window, of padding alone, keeps a symbolic count above 1: torch.compile would
    # otherwise record another graph for the inputs that fit in a single window.
    spare = 1 if is_tracing() and not torch.jit.is_tracing() else 0
    # The slots of each [window, token].
    window = torch.arange(rows.windows * columns.windows + spare, device=device)[:, None]
    token = torch.arange(rows.window * columns.window, device=device)
    slot_row = window // columns.windows * rows.window + token // columns.window
    slot_column = window % columns.windows * columns.window + token % columns.window

    row, column = rows.source(slot_row), columns.source(slot_column)
    tokens = qkv[:, row.clamp(max=rows.length - 1), column.clamp(max=columns.length - 1)]
    is_padding = (row >= rows.length) | (column >= columns.length)
    tokens = torch.where(is_padding[..., None], call.pad_value, tokens)

    with autocast_off(qkv):
        by_head = at_least_float32(tokens).unflatten(-1, (3, call.heads, call.head_dims))
        query, key, value = by_head.permute(3, 0, 1, 4, 2, 5).unbind(0)
        scores = (query * call.scale) @ key.transpose(-1, -2)
        scores = scores + window_bias(call.bias_table, geometry.window).to(scores.dtype)
        if geometry.shift != (0, 0):
            region = 2 * rows.wrapped(slot_row).long() + columns.wrapped(slot_column).long()
            apart = region[:, None, :, None] != region[:, None, None, :]
            scores = scores + apart.to(scores.dtype) * SHIFT_MASK
        attended = F.dropout(scores.softmax(-1), call.dropout_p) @ value

    slot_row = rows.slot(torch.arange(rows.length, device=device))[:, None]
    slot_column = columns.slot(torch.arange(columns.length, device=device))
    window = slot_row // rows.window * columns.windows + slot_column // columns.window
    token = slot_row % rows.window * columns.window + slot_column % columns.window
    return attended.transpose(2, 3).flatten(3)[:, window, token].to(qkv.dtype)
