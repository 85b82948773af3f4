"""Attention through torch's ``scaled_dot_product_attention``, on any device.

One gather does the padding, shift and partition, and one more undoes them. Only windows in the last
row or column need the shift mask, so the gather sorts windows into at most four groups, each of
which shares one ``[heads, N, N]`` bias. No mask per window is ever built.

Every call meets the conditions of CUDA's memory-efficient kernel, the fused one that takes a bias
and returns its gradient. Where they are not met, torch stores the scores instead, or raises.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.backends import graph, reference
from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SHIFT_MASK, Axis, WindowGeometry, window_bias
from mmswin.ops.precision import autocast_off
from mmswin.ops.tracing import cached_constant, is_exporting, may_vary

# The kernel reads 16 bytes at a time: rows of the bias, and heads, start at multiples of this.
_ALIGNMENT = 8
# It puts the batch on the third axis of its grid, which ends here.
_MAX_WINDOWS = 65_535


class _Group(NamedTuple):
    windows: int  # in the whole batch
    apart: Tensor | None  # [N, N]: the pairs that the shift mask separates


class _Plan(NamedTuple):
    source: Tensor  # the token in each slot; any token where the slot is padding
    padding: Tensor | None  # the slots that are padding
    slot: Tensor  # the slot of each token
    groups: list[_Group]


def refusal(call: AttentionCall) -> str | None:
    if is_exporting():
        return "its grouping of windows would tie the exported graph to one input size"
    return None


def run(call: AttentionCall) -> Tensor:
    qkv, (rows, columns) = call.qkv, call.geometry.window
    batch, height, width, channels = qkv.shape
    if batch == 0:  # CUDA refuses an empty grid
        return reference.run(call)
    if may_vary(height, width):  # the groups would need a graph for each way that windows fall
        return graph.run(call, attend=_attend_ungrouped)
    plan = _plan(qkv, batch, height, width, call.geometry)

    tokens = qkv.flatten(0, 2).index_select(0, plan.source)
    if plan.padding is not None:
        tokens.index_put_((plan.padding,), call.pad_value)
    bias = window_bias(call.bias_table, call.geometry.window).to(qkv.dtype)[None]
    if bias.requires_grad and not tokens.requires_grad:
        # The kernel keeps what its backward needs only if a query, key or value wants a gradient.
        tokens = tokens + bias[:0].sum()
    sizes = [group.windows for group in plan.groups]
    windows = _aligned(tokens.view(sum(sizes), rows * columns, 3, call.heads, call.head_dims))
    # The backward pass of a split copies, even if there is one part.
    parts = windows.split(sizes) if len(sizes) > 1 else [windows]

    outputs = []
    for group, part in zip(plan.groups, parts, strict=True):
        mask = bias if group.apart is None else bias + group.apart.to(bias.dtype) * SHIFT_MASK
        mask = _aligned(mask)[..., : rows * columns]
        for piece in part.split(_MAX_WINDOWS) if group.windows > _MAX_WINDOWS else [part]:
            with autocast_off(qkv):
                outputs.append(_attend(piece, mask, call)[..., : call.head_dims])
    attended = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    attended = attended.reshape(tokens.shape[0], channels // 3).index_select(0, plan.slot)
    return attended.view(batch, height, width, channels // 3)


def _attend(windows: Tensor, mask: Tensor, call: AttentionCall) -> Tensor:
    """``[windows, N, 3, heads, D]`` to ``[windows, N, heads, D]``."""
    query, key, value = (tensor.transpose(1, 2) for tensor in windows.unbind(2))
    if mask.requires_grad and mask.device.type == "cpu" and mask.dtype == torch.float32:
        # No fused kernel gives the bias a gradient on the CPU. Torch's fallback is this, with
        # three more passes over the scores to guard against rows that are masked entirely.
        scores = torch.add(mask, query @ key.transpose(2, 3), alpha=call.scale)
        output = F.dropout(scores.softmax(3), call.dropout_p) @ value
    else:
        output = F.scaled_dot_product_attention(
            query, key, value, mask, call.dropout_p, scale=call.scale
        )
    return output.transpose(1, 2)


def _attend_ungrouped(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, call: AttentionCall
) -> Tensor:
    """A ``graph.Attend``. Windows count as heads, so that all images share one bias."""
    if bias.requires_grad and not query.requires_grad:  # the kernel has no such backward pass
        return graph.spelled_out(query, key, value, bias, call)
    area = bias.shape[-1]
    mask = _aligned(bias.to(query.dtype)).expand(query.shape[1], -1, -1, -1).flatten(0, 1)
    parts = [_aligned(each).flatten(1, 2) for each in (query, key, value)]
    attended = F.scaled_dot_product_attention(
        parts[0], parts[1], parts[2], mask[None, ..., :area], call.dropout_p, scale=call.scale
    )
    return attended[..., : call.head_dims].unflatten(1, query.shape[1:3])


def _aligned(tensor: Tensor) -> Tensor:
    """Pad the last axis with zeros to a multiple of the alignment."""
    missing = -tensor.shape[-1] % _ALIGNMENT
    return F.pad(tensor, (0, missing)) if missing else tensor


@cached_constant
def _plan(
    device: torch.device, batch: int, height: int, width: int, geometry: WindowGeometry
) -> _Plan:
    rows, columns = geometry.axes(height, width)
    count = batch * height * width
    image_start = torch.arange(batch, device=device).view(batch, 1, 1, 1, 1) * (height * width)

    sources, groups = [], []
    for row_slots, rows_wrap in _runs(rows, device):
        for column_slots, columns_wrap in _runs(columns, device):
            row = rows.source(row_slots)[:, None, :, None]
            column = columns.source(column_slots)[None, :, None, :]
            is_real = (row < height) & (column < width)
            source = torch.where(is_real, image_start + row * width + column, count)
            apart = None
            if rows_wrap or columns_wrap:
                region = 2 * rows.wrapped(row_slots[0])[:, None] + columns.wrapped(column_slots[0])
                apart = region.view(-1, 1) != region.view(1, -1)
            sources.append(source.flatten())
            groups.append(_Group(batch * source.shape[1] * source.shape[2], apart))

    source = torch.cat(sources)
    # Padding slots all land on one spare entry, which is cut off.
    slot = source.new_empty(count + 1).scatter_(0, source, torch.arange(len(source), device=device))
    is_padding = source == count
    # Sorting finds them without nonzero(), whose size torch.compile cannot know.
    padding = source.argsort()[count:].clone() if len(source) > count else None
    return _Plan(source.masked_fill(is_padding, 0), padding, slot[:count], groups)


def _runs(axis: Axis, device: torch.device) -> list[tuple[Tensor, bool]]:
    """Runs of windows as ``[windows, window]`` slots, each with whether the shift wraps in it."""
    slots = torch.arange(axis.windows * axis.window, device=device).view(-1, axis.window)
    if axis.shift == 0:
        return [(slots, False)]
    last = (slots[-1:], True)
    return [(slots[:-1], False), last] if axis.windows > 1 else [last]
