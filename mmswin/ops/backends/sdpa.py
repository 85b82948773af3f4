"""Attention through torch's ``scaled_dot_product_attention``, on any device.

One gather does the padding, shift and partition, and one more undoes them. Only windows in the last
row or column need the shift mask, so the gather sorts windows into at most four groups, each of
which shares one ``[heads, N, N]`` bias. No mask per window is ever built.

Every call meets the conditions of CUDA's memory-efficient kernel, the fused one that takes a bias
and returns its gradient. Where they are not met, torch stores the scores instead, or raises.

Under multi-scale training nearly every image has a new size, and a GPU waits for Python to launch
each operator. So what depends on the size, the plan, takes few of them and nothing from the host.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops import reference
from mmswin.ops.backends import graph
from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SHIFT_MASK, Axis, WindowGeometry, relative_position_index
from mmswin.ops.permutation import Permutation
from mmswin.ops.precision import autocast_off
from mmswin.ops.tracing import cached_constant, is_exporting, is_tracing, may_vary

# The kernel reads 16 bytes at a time: rows of the bias, and heads, start at multiples of this.
_ALIGNMENT = 8
# It puts the batch on the third axis of its grid, which ends here.
_MAX_WINDOWS = 65_535


class _Group(NamedTuple):
    windows: int  # in the whole batch
    wraps: int  # 2 if the shift wraps around in its rows, plus 1 if it does in its columns


class _Plan(NamedTuple):
    permutation: Permutation  # from the tokens of the maps to those of the windows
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

    tokens = plan.permutation.apply(qkv.flatten(0, 2), call.pad_value)
    masks = _masks(call, tuple(group.wraps for group in plan.groups))
    if masks[0].requires_grad and not tokens.requires_grad:
        # The kernel keeps what its backward needs only if a query, key or value wants a gradient.
        tokens = tokens + masks[0][:0].sum()
    sizes = [group.windows for group in plan.groups]
    windows = _aligned(tokens.view(sum(sizes), rows * columns, 3, call.heads, call.head_dims))
    # The backward pass of a split copies, even if there is one part.
    parts = windows.split(sizes) if len(sizes) > 1 else [windows]

    outputs = []
    for group, part, mask in zip(plan.groups, parts, masks, strict=True):
        for piece in part.split(_MAX_WINDOWS) if group.windows > _MAX_WINDOWS else [part]:
            with autocast_off(qkv):
                outputs.append(_attend(piece, mask, call)[..., : call.head_dims])
    attended = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    attended = plan.permutation.undo(attended.reshape(tokens.shape[0], channels // 3))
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
        output = _fused(query, key, value, mask, call)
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
    attended = _fused(parts[0], parts[1], parts[2], mask[None, ..., :area], call)
    return attended[..., : call.head_dims].unflatten(1, query.shape[1:3])


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, call: AttentionCall) -> Tensor:
    """On an H100 or B200, torch prefers cuDNN's kernel, which builds a plan for each new shape."""
    flags = torch.backends.cuda
    avoids_cudnn = query.is_cuda and not is_tracing() and _may_choose_cudnn()
    if avoids_cudnn:
        flags.enable_cudnn_sdp(False)
    try:
        return F.scaled_dot_product_attention(
            query, key, value, mask, call.dropout_p, scale=call.scale
        )
    finally:
        if avoids_cudnn:
            flags.enable_cudnn_sdp(True)


def _may_choose_cudnn() -> bool:
    """A user who has turned the memory-efficient kernel off keeps the choice."""
    flags = torch.backends.cuda
    has_cudnn = hasattr(flags, "cudnn_sdp_enabled")  # since torch 2.2
    return has_cudnn and flags.cudnn_sdp_enabled() and flags.mem_efficient_sdp_enabled()


def _aligned(tensor: Tensor) -> Tensor:
    """Pad the last axis with zeros to a multiple of the alignment."""
    missing = -tensor.shape[-1] % _ALIGNMENT
    return F.pad(tensor, (0, missing)) if missing else tensor


def _masks(call: AttentionCall, wraps: tuple[int, ...]) -> tuple[Tensor, ...]:
    """For each group, the bias plus the shift mask: ``[1, heads, N, N]``, aligned."""
    table, (window, shift, _), dtype = call.bias_table, call.geometry, call.qkv.dtype
    index = _aligned_index(table, window)
    bias = table.t().index_select(1, index.flatten()).to(dtype).view(1, 1, -1, *index.shape)
    if shift != (0, 0):
        bias = bias + _shift_masks(table, window, shift, wraps, dtype)
    bias = bias[..., : len(index)]
    return bias.unbind() if len(wraps) > 1 else (bias.squeeze(0),)


@cached_constant
def _aligned_index(device: torch.device, window: tuple[int, int]) -> Tensor:
    return _aligned(relative_position_index(torch.empty(0, device=device), window))


@cached_constant
def _shift_masks(
    device: torch.device,
    window: tuple[int, int],
    shift: tuple[int, int],
    wraps: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    """``[groups, 1, 1, N, N]``, with aligned rows."""
    rows, columns = (torch.arange(window[i], device=device) >= window[i] - shift[i] for i in (0, 1))
    # A token's two bits say where it has wrapped around, and a group's which of them count.
    bits = (2 * rows[:, None] + columns).flatten()
    regions = torch.stack([bits & each for each in wraps])
    apart = regions[:, :, None] != regions[:, None, :]
    return _aligned(apart.to(dtype) * SHIFT_MASK)[:, None, None]


@cached_constant
def _plan(
    device: torch.device, batch: int, height: int, width: int, geometry: WindowGeometry
) -> _Plan:
    """Number the tokens and then the padding, and do to the numbers what the reference does."""
    rows, columns = geometry.axes(height, width)
    tall, wide = rows.windows * rows.window, columns.windows * columns.window
    count = batch * height * width
    numbers = torch.arange(batch * tall * wide, device=device)
    tokens, right, bottom = numbers.tensor_split([count, batch * height * wide])

    def shifted(grid: Tensor) -> Tensor:
        up_left = (-rows.shift, -columns.shift)
        return grid if up_left == (0, 0) else grid.roll(up_left, dims=(1, 2))

    grid = tokens.view(batch, height, width)
    grid = shifted(grid) if geometry.pad_after_shift else grid
    if wide > width:
        grid = torch.cat([grid, right.view(batch, height, wide - width)], dim=2)
    if tall > height:
        grid = torch.cat([grid, bottom.view(batch, tall - height, wide)], dim=1)
    grid = grid if geometry.pad_after_shift else shifted(grid)
    windows = grid.view(batch, rows.windows, rows.window, -1, columns.window).transpose(2, 3)

    parts, groups = [], []
    for row_run, rows_wrap in _runs(rows):
        for column_run, columns_wrap in _runs(columns):
            part = windows[:, row_run, column_run]
            parts.append(part.flatten())
            groups.append(_Group(part.shape[:3].numel(), 2 * rows_wrap + columns_wrap))
    arranged = torch.cat(parts) if len(parts) > 1 else parts[0]
    return _Plan(Permutation.of(arranged, numbers, count), groups)


def _runs(axis: Axis) -> list[tuple[slice, bool]]:
    """Runs of windows, each with whether the shift wraps around in it."""
    if axis.shift == 0:
        return [(slice(None), False)]
    last = (slice(-1, None), True)
    return [(slice(-1), False), last] if axis.windows > 1 else [last]
