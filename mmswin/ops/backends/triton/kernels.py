"""The Triton kernels: a tiled softmax forward, and a backward that computes the scores again.

A window of one block, such as Swin's 7x7, needs ``forward`` and ``backward_pairs`` alone. A larger
one adds ``backward_queries`` and ``backward_keys``. Every result has one writer and there are no
atomics, so results repeat exactly. ``tiles`` explains ``L``, ``sizes`` and the spots.
"""

# Triton compiles annotations too, so only compile-time arguments carry one.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from mmswin.ops.backends.triton.tiles import (
    INFINITY,
    in_output,
    load_output,
    load_qkv,
    load_statistic,
    locate,
    product,
    scores,
    store_qkv,
    store_statistic,
    weights,
)

# Triton would otherwise compile anew when one of these became 1 or a multiple of 16.
_SIZES = ("height", "width", "heads", "row_shift", "column_shift")


@triton.jit
def _my_block(heads, L: tl.constexpr):
    """This program's window, head and block. Neighbouring programs share a window's memory."""
    program = tl.program_id(0)
    return program // L.blocks // heads, program // L.blocks % heads, program % L.blocks


@triton.jit(do_not_specialize=_SIZES)
def forward(
    output,
    log_sums,
    qkv,
    bias_table,
    pad_value,
    scale,
    height,
    width,
    heads,
    row_shift,
    column_shift,
    L: tl.constexpr,
):
    """The output of one block of queries, and the log of each one's softmax denominator."""
    sizes = (height, width, heads, row_shift, column_shift)
    window, head, block = _my_block(heads, L)
    queries = locate(window, block, sizes, L)
    query = load_qkv(qkv, pad_value, 0, head, queries, sizes, L)

    peak = tl.full([L.block], -INFINITY, tl.float32)
    total = tl.full([L.block], 0.0, tl.float32)
    attended = tl.full([L.block, L.lanes], 0.0, tl.float32)
    for key_block in range(L.blocks):
        keys = locate(window, key_block, sizes, L)
        key = load_qkv(qkv, pad_value, 1, head, keys, sizes, L)
        value = load_qkv(qkv, pad_value, 2, head, keys, sizes, L)
        logits = scores(query, key, bias_table, scale, head, queries, keys, L)
        new_peak = tl.maximum(peak, tl.max(logits, 1))
        # A bias of minus infinity can rule out a whole block, and its peak must not be subtracted.
        base = tl.where(new_peak == -INFINITY, 0.0, new_peak)
        decay = tl.exp(peak - base)
        weight = tl.exp(logits - base[:, None])
        total = total * decay + tl.sum(weight, 1)
        attended = attended * decay[:, None] + product(weight, value, L)
        peak = new_peak

    pointers, mask = in_output(output, head, queries, sizes, L)
    tl.store(pointers, (attended / total[:, None]).to(output.dtype.element_ty), mask)
    store_statistic(log_sums, peak + tl.log(total), head, queries, sizes)


@triton.jit(do_not_specialize=_SIZES)
def backward_queries(
    output,
    grad_qkv,
    grad_padding,
    grad_output,
    log_sums,
    means,
    qkv,
    bias_table,
    pad_value,
    scale,
    height,
    width,
    heads,
    row_shift,
    column_shift,
    L: tl.constexpr,
):
    """The gradient of one block of queries, and their ``means`` for the other two kernels.

    A query's mean is that of its weights' gradients, which the softmax's derivative subtracts.
    """
    sizes = (height, width, heads, row_shift, column_shift)
    window, head, block = _my_block(heads, L)
    queries = locate(window, block, sizes, L)
    query = load_qkv(qkv, pad_value, 0, head, queries, sizes, L)
    upstream = load_output(grad_output, head, queries, sizes, L)
    attended = load_output(output, head, queries, sizes, L)
    mean = tl.sum(upstream.to(tl.float32) * attended.to(tl.float32), 1)
    store_statistic(means, mean, head, queries, sizes)

    grad_query = tl.full([L.block, L.lanes], 0.0, tl.float32)
    for key_block in range(L.blocks):
        keys = locate(window, key_block, sizes, L)
        key = load_qkv(qkv, pad_value, 1, head, keys, sizes, L)
        value = load_qkv(qkv, pad_value, 2, head, keys, sizes, L)
        logits = scores(query, key, bias_table, scale, head, queries, keys, L)
        weight = weights(logits, log_sums, head, queries, sizes)
        grad_logits = weight * (product(upstream, tl.trans(value), L) - mean[:, None])
        grad_query += product(grad_logits, key, L)
    store_qkv(grad_qkv, grad_padding, 0, grad_query * scale, head, queries, sizes, L)


@triton.jit(do_not_specialize=_SIZES)
def backward_keys(
    grad_qkv,
    grad_padding,
    grad_output,
    log_sums,
    means,
    qkv,
    bias_table,
    pad_value,
    scale,
    height,
    width,
    heads,
    row_shift,
    column_shift,
    L: tl.constexpr,
):
    """The gradients of one block of keys and values."""
    sizes = (height, width, heads, row_shift, column_shift)
    window, head, block = _my_block(heads, L)
    keys = locate(window, block, sizes, L)
    key = load_qkv(qkv, pad_value, 1, head, keys, sizes, L)
    value = load_qkv(qkv, pad_value, 2, head, keys, sizes, L)

    grad_key = tl.full([L.block, L.lanes], 0.0, tl.float32)
    grad_value = tl.full([L.block, L.lanes], 0.0, tl.float32)
    for query_block in range(L.blocks):
        queries = locate(window, query_block, sizes, L)
        query = load_qkv(qkv, pad_value, 0, head, queries, sizes, L)
        upstream = load_output(grad_output, head, queries, sizes, L)
        logits = scores(query, key, bias_table, scale, head, queries, keys, L)
        weight = weights(logits, log_sums, head, queries, sizes)
        mean = load_statistic(means, 0.0, head, queries, sizes)
        grad_logits = weight * (product(upstream, tl.trans(value), L) - mean[:, None])
        grad_key += product(tl.trans(grad_logits.to(query.dtype)), query, L)
        grad_value += product(tl.trans(weight.to(query.dtype)), upstream, L)
    store_qkv(grad_qkv, grad_padding, 1, grad_key * scale, head, keys, sizes, L)
    store_qkv(grad_qkv, grad_padding, 2, grad_value, head, keys, sizes, L)


@triton.jit(do_not_specialize=(*_SIZES, "windows", "shares"))
def backward_pairs(
    grad_bias,
    windows,
    shares,
    grad_qkv,
    grad_padding,
    grad_output,
    log_sums,
    means,
    qkv,
    bias_table,
    pad_value,
    scale,
    height,
    width,
    heads,
    row_shift,
    column_shift,
    L: tl.constexpr,
):
    """The bias gradient of one block of queries and one of keys, over a share of the windows.

    ``grad_bias`` is ``[shares, heads, N, N]``. If one block holds the window, the other gradients
    are complete here too, and are stored.
    """
    sizes = (height, width, heads, row_shift, column_shift)
    rest, head, key_block = _my_block(heads, L)
    share, query_block = rest // L.blocks, rest % L.blocks

    total = tl.full([L.block, L.block], 0.0, tl.float32)
    for turn in range(tl.cdiv(windows - share, shares)):
        window = share + turn * shares
        queries = locate(window, query_block, sizes, L)
        keys = locate(window, key_block, sizes, L)
        query = load_qkv(qkv, pad_value, 0, head, queries, sizes, L)
        key = load_qkv(qkv, pad_value, 1, head, keys, sizes, L)
        logits = scores(query, key, bias_table, scale, head, queries, keys, L)
        weight = weights(logits, log_sums, head, queries, sizes)
        # In this order few tiles are alive at once, so that fewer spill from registers.
        upstream = load_output(grad_output, head, queries, sizes, L)
        if L.blocks == 1:
            grad_value = product(tl.trans(weight.to(query.dtype)), upstream, L)
            store_qkv(grad_qkv, grad_padding, 2, grad_value, head, keys, sizes, L)
        value = load_qkv(qkv, pad_value, 2, head, keys, sizes, L)
        grad_weight = product(upstream, tl.trans(value), L)
        if L.blocks == 1:
            mean = tl.sum(weight * grad_weight, 1)
        else:
            mean = load_statistic(means, 0.0, head, queries, sizes)
        grad_logits = weight * (grad_weight - mean[:, None])
        total += grad_logits
        if L.blocks == 1:
            grad_query = product(grad_logits, key, L) * scale
            store_qkv(grad_qkv, grad_padding, 0, grad_query, head, queries, sizes, L)
            grad_key = product(tl.trans(grad_logits.to(query.dtype)), query, L) * scale
            store_qkv(grad_qkv, grad_padding, 1, grad_key, head, keys, sizes, L)

    row = (query_block * L.block + tl.arange(0, L.block))[:, None]
    column = (key_block * L.block + tl.arange(0, L.block))[None, :]
    matrix = grad_bias + (share * heads + head).to(tl.int64) * (L.tokens * L.tokens)
    tl.store(matrix + (row * L.tokens + column), total, (row < L.tokens) & (column < L.tokens))
