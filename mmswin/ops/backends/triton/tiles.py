"""The device functions that the kernels share: finding a window's tokens, and scoring them.

``L`` is a ``Layout``. ``sizes`` is ``(height, width, heads, row shift, column shift)``. A ``spot``
is what ``locate`` returns. ``mmswin.ops.geometry`` defines the slots and the bias table's order.
"""

# Triton compiles annotations too, so only compile-time arguments carry one.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from mmswin.ops import geometry

SHIFT_MASK = tl.constexpr(geometry.SHIFT_MASK)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _source(slot, length, padded, shift, L: tl.constexpr):
    """``Axis.source``, with one scalar remainder in place of one for each slot."""
    period = length if L.pad_after_shift else padded
    rolled = slot + shift % period
    return tl.where(slot < period, tl.where(rolled < period, rolled, rolled - period), slot)


@triton.jit
def locate(window, block, sizes, L: tl.constexpr):
    """Where the tokens of one block of one of the batch's windows are.

    Returns, for each: its index among the batch's real tokens or else among its padded ones, which
    of the two it is (neither, past the window's end), its place for the bias table, and its region
    for the shift mask.
    """
    height, width, _, row_shift, column_shift = sizes
    down, across = tl.cdiv(height, L.rows), tl.cdiv(width, L.columns)
    padded_height, padded_width = down * L.rows, across * L.columns
    image = (window // (down * across)).to(tl.int64)

    token = block * L.block + tl.arange(0, L.block)
    exists = token < L.tokens
    token = tl.minimum(token, L.tokens - 1)  # so that the bias table needs no mask
    slot_row = window // across % down * L.rows + token // L.columns
    slot_column = window % across * L.columns + token % L.columns
    row = _source(slot_row, height, padded_height, row_shift, L).to(tl.int64)
    column = _source(slot_column, width, padded_width, column_shift, L)

    is_inside = (row < height) & (column < width)
    real_index = (image * height + row) * width + column
    # Its row-major index in the padded batch, less the real tokens that come before it.
    padded_index = (image * padded_height + row) * padded_width + column
    padded_index -= (image * height + tl.minimum(row + 1, height)) * width
    place = token // L.columns * (2 * L.columns - 1) + token % L.columns
    region = 2 * (slot_row >= padded_height - row_shift).to(tl.int32)
    region += (slot_column >= padded_width - column_shift).to(tl.int32)
    index = tl.where(is_inside, real_index, padded_index)
    return index, exists & is_inside, exists & ~is_inside, place, region


@triton.jit
def _channels(starts, wanted, L: tl.constexpr):
    """Pointers to one head's channels from each of ``starts``, and their mask."""
    lane = tl.arange(0, L.lanes)[None, :]
    return starts[:, None] + lane, wanted[:, None] & (lane < L.head_dims)


@triton.jit
def load_qkv(qkv, pad_value, part: tl.constexpr, head, spot, sizes, L: tl.constexpr):
    """A block of queries (``part`` 0), keys (1) or values (2)."""
    index, is_real, is_padding, _, _ = spot
    pointers, mask = _channels(
        qkv + ((index * 3 + part) * sizes[2] + head) * L.head_dims, is_real, L
    )
    lane = tl.arange(0, L.lanes)
    padded = tl.load(
        pad_value + (part * sizes[2] + head) * L.head_dims + lane, lane < L.head_dims, 0.0
    )
    # Choosing between two pointers instead would hide their alignment and stop vector loads.
    return tl.where(is_padding[:, None], padded[None, :], tl.load(pointers, mask, 0.0))


@triton.jit
def store_qkv(qkv, padding, part: tl.constexpr, tile, head, spot, sizes, L: tl.constexpr):
    """The inverse of ``load_qkv``, except that each padded token has its own row of ``padding``."""
    index, is_real, is_padding, _, _ = spot
    offset = ((index * 3 + part) * sizes[2] + head) * L.head_dims
    tile = tile.to(qkv.dtype.element_ty)
    pointers, mask = _channels(qkv + offset, is_real, L)
    tl.store(pointers, tile, mask)
    pointers, mask = _channels(padding + offset, is_padding, L)
    tl.store(pointers, tile, mask)


@triton.jit
def in_output(output, head, spot, sizes, L: tl.constexpr):
    """Pointers and mask for a block of a ``[B, H, W, C]`` tensor, which has no padded tokens."""
    return _channels(output + (spot[0] * sizes[2] + head) * L.head_dims, spot[1], L)


@triton.jit
def load_output(output, head, spot, sizes, L: tl.constexpr):
    pointers, mask = in_output(output, head, spot, sizes, L)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def load_statistic(statistic, other: tl.constexpr, head, spot, sizes):
    """A block of a ``[B, H, W, heads]`` tensor, with ``other`` where the token is not real."""
    return tl.load(statistic + spot[0] * sizes[2] + head, spot[1], other)


@triton.jit
def store_statistic(statistic, values, head, spot, sizes):
    tl.store(statistic + spot[0] * sizes[2] + head, values, spot[1])


@triton.jit
def product(left, right, L: tl.constexpr):
    """A matrix product in the dtype of ``right``, accumulated in float32."""
    return tl.dot(left.to(right.dtype), right, input_precision=L.precision)


@triton.jit
def scores(query, key, bias_table, scale, head, query_spot, key_spot, L: tl.constexpr):
    """The logits of a block of queries against a block of keys; the table is head-major."""
    _, _, _, query_place, query_region = query_spot
    _, is_real, is_padding, key_place, key_region = key_spot
    offsets = (2 * L.rows - 1) * (2 * L.columns - 1)
    centre = bias_table + head * offsets + offsets // 2
    bias = tl.load(centre + (query_place[:, None] - key_place[None, :]))
    logits = product(query, tl.trans(key), L) * scale + bias
    logits += tl.where(query_region[:, None] == key_region[None, :], 0.0, SHIFT_MASK)
    return tl.where((is_real | is_padding)[None, :], logits, -INFINITY)


@triton.jit
def weights(logits, log_sums, head, query_spot, sizes):
    """The softmax again, from the forward pass's log sums; zero for queries with no output."""
    return tl.exp(logits - load_statistic(log_sums, INFINITY, head, query_spot, sizes)[:, None])
