"""The native kernels, called with tensors. Each writes into tensors that it is given.

Native code trusts its arguments, so every tensor's dtype, device, shape and strides are checked
here first. ``csrc/kernels.h`` says what each kernel computes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmswin.errors import ArgumentError, BackendError
from mmswin.ops.geometry import WindowGeometry
from mmswin.ops.native import library

# Large enough to hold a whole huge page wherever it starts. NumPy advises from the same size.
_HUGE_PAGES_FROM_BYTES = 4 << 20


def empty(like: Tensor, *shape: int) -> Tensor:
    """A new float32 tensor. Touching fresh memory is several times cheaper on huge pages."""
    tensor = like.new_empty(shape, dtype=torch.float32)
    if tensor.nbytes >= _HUGE_PAGES_FROM_BYTES:
        active_library().advise_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def attention(
    qkv: Tensor,
    table: Tensor,
    pad_value: Tensor,
    geometry: WindowGeometry,
    scale: float,
    out: Tensor,
) -> None:
    shape, inputs, out_shape = _attention_inputs(qkv, table, pad_value, geometry)
    active_library().run("attention", shape, scale, *inputs, dense("out", out, out_shape))


def attention_backward(
    qkv: Tensor,
    table: Tensor,
    pad_value: Tensor,
    geometry: WindowGeometry,
    scale: float,
    grad: Tensor,
    *,
    out: Tensor | None = None,
    grad_qkv: Tensor,
    grad_table: Tensor | None,
    grad_pad_value: Tensor | None,
) -> None:
    shape, inputs, out_shape = _attention_inputs(qkv, table, pad_value, geometry)
    active_library().run(
        "attention_backward",
        shape,
        scale,
        *inputs,
        dense("grad", grad, out_shape),
        optional("out", out, out_shape),
        dense("grad_qkv", grad_qkv, qkv.shape),
        optional("grad_table", grad_table, table.shape),
        optional("grad_pad_value", grad_pad_value, pad_value.shape),
    )


def matmul(
    left: Tensor,
    right: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None = None,
    row_scale: Tensor | None = None,
    addend: Tensor | None = None,
    activated: Tensor | None = None,
) -> None:
    """``out = addend + row_scale[:, None] * (left @ right + bias)``, and ``activated = gelu(out)``.

    Either operand may be a transposed view. ``addend`` and ``activated`` may be ``out``.
    """
    (rows, depth), (_, columns) = sizes("left", left, 2), sizes("right", right, 2)
    arguments = (
        *_operand("left", left, rows, depth),
        *_operand("right", right, depth, columns),
        optional("bias", bias, (columns,)),
        optional("row_scale", row_scale, (rows,)),
        optional("addend", addend, (rows, columns)),
        dense("out", out, (rows, columns)),
        optional("activated", activated, (rows, columns)),
    )
    if active_library().multiplies:
        active_library().run("matmul", rows, columns, depth, *arguments)
    else:
        _matmul_in_torch(left, right, out, bias, row_scale, addend)
        if activated is not None:
            gelu(out, activated)


def layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor, channels_first: bool = False
) -> None:
    inputs, out_shape = _norm_inputs(x, weight, eps, channels_first)
    bias_address = dense("the norm's bias", bias, weight.shape)
    active_library().run("layer_norm", *inputs, bias_address, dense("out", out, out_shape))


def layer_norm_backward(
    x: Tensor,
    weight: Tensor,
    eps: float,
    grad: Tensor,
    channels_first: bool = False,
    *,
    addend: Tensor | None = None,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    inputs, out_shape = _norm_inputs(x, weight, eps, channels_first)
    active_library().run(
        "layer_norm_backward",
        *inputs,
        dense("grad", grad, out_shape),
        optional("addend", addend, x.shape),
        optional("grad_x", grad_x, x.shape),
        optional("grad_weight", grad_weight, weight.shape),
        optional("grad_bias", grad_bias, weight.shape),
    )


def cosine(qkv: Tensor, scale: Tensor, out: Tensor) -> None:
    active_library().run("cosine", *_cosine_inputs(qkv, scale), dense("out", out, qkv.shape))


def cosine_backward(
    qkv: Tensor, scale: Tensor, grad: Tensor, grad_qkv: Tensor, grad_scale: Tensor | None
) -> None:
    active_library().run(
        "cosine_backward",
        *_cosine_inputs(qkv, scale),
        dense("grad", grad, qkv.shape),
        dense("grad_qkv", grad_qkv, qkv.shape),
        optional("grad_scale", grad_scale, scale.shape),
    )


def gelu(x: Tensor, out: Tensor) -> None:
    active_library().run("gelu", x.numel(), dense("x", x, x.shape), dense("out", out, x.shape))


def gelu_backward(x: Tensor, grad: Tensor, out: Tensor) -> None:
    arrays = (dense("x", x, x.shape), dense("grad", grad, x.shape), dense("out", out, x.shape))
    active_library().run("gelu_backward", x.numel(), *arrays)


def gather_patches(x: Tensor, patch: Sequence[int], first: int, patches: Tensor) -> None:
    active_library().run("gather_patches", *_patch_arguments(x, patch, first, patches))


def scatter_patches(x: Tensor, patch: Sequence[int], first: int, patches: Tensor) -> None:
    active_library().run("scatter_patches", *_patch_arguments(x, patch, first, patches))


def active_library() -> library.Library:
    if library.active is None:
        raise BackendError(f"mmswin's CPU operators cannot run: {library.why_inactive}.")
    return library.active


def _strided(name: str, tensor: Tensor) -> int:
    if tensor.dtype is not torch.float32 or not tensor.is_cpu:
        raise ArgumentError(
            f"{name} must be float32 on the CPU; got {tensor.dtype} on {tensor.device}."
        )
    # Sharded training frees a parameter's storage and leaves its shape.
    if tensor.untyped_storage().nbytes() == 0 or tensor.numel() == 0:
        raise ArgumentError(f"{name} holds no data; its shape is {list(tensor.shape)}.")
    return tensor.data_ptr()


def dense(name: str, tensor: Tensor, shape: Sequence[int]) -> int:
    if tensor.shape != shape or not tensor.is_contiguous():
        raise ArgumentError(
            f"{name} must be contiguous and of shape {list(shape)}; "
            f"got shape {list(tensor.shape)} with strides {list(tensor.stride())}."
        )
    return _strided(name, tensor)


def optional(name: str, tensor: Tensor | None, shape: Sequence[int]) -> int | None:
    return None if tensor is None else dense(name, tensor, shape)


def sizes(name: str, tensor: Tensor, axes: int) -> torch.Size:
    if tensor.ndim != axes:
        raise ArgumentError(f"{name} must have {axes} axes; got shape {list(tensor.shape)}.")
    return tensor.shape


def _operand(name: str, matrix: Tensor, rows: int, columns: int) -> tuple[int, bool]:
    """A matrix's address, and whether it is stored transposed."""
    if matrix.is_contiguous():
        return dense(name, matrix, (rows, columns)), False
    return dense(f"the transpose of {name}", matrix.t(), (columns, rows)), True


def _attention_inputs(
    qkv: Tensor, table: Tensor, pad_value: Tensor, geometry: WindowGeometry
) -> tuple[object, tuple[int, ...], tuple[int, ...]]:
    (batch, height, width, tripled), (_, heads) = sizes("qkv", qkv, 4), sizes("table", table, 2)
    (rows, columns), (row_shift, column_shift), pad_after_shift = geometry
    if not (0 <= row_shift < rows and 0 <= column_shift < columns):
        raise ArgumentError(f"Each shift must be from 0 to its window minus 1; got {geometry}.")
    table_address = dense("table", table, ((2 * rows - 1) * (2 * columns - 1), heads))
    dims = tripled // (3 * heads)
    inputs = (
        dense("qkv", qkv, (batch, height, width, 3 * heads * dims)),
        table_address,
        dense("pad_value", pad_value, (tripled,)),
    )
    shape = library.AttentionShape(
        batch, height, width, heads, dims, rows, columns, row_shift, column_shift, pad_after_shift
    )
    return shape, inputs, (batch, height, width, heads * dims)


def _norm_inputs(
    x: Tensor, weight: Tensor, eps: float, channels_first: bool
) -> tuple[tuple[object, ...], Sequence[int]]:
    """The arguments that both passes start with, and the shape of the norm's output."""
    channels = x.shape[-1]
    arrays = (dense("x", x, x.shape), dense("the norm's weight", weight, (channels,)))
    if not channels_first:
        return (1, x.numel() // channels, channels, False, eps, *arrays), x.shape
    batch, height, width, _ = sizes("x", x, 4)
    return (batch, height * width, channels, True, eps, *arrays), (batch, channels, height, width)


def _cosine_inputs(qkv: Tensor, scale: Tensor) -> tuple[int, ...]:
    (heads,), tokens = sizes("scale", scale, 1), qkv.shape[:-1]
    scale_address, dims = dense("scale", scale, (heads,)), qkv.shape[-1] // (3 * heads)
    qkv_address = dense("qkv", qkv, (*tokens, 3 * heads * dims))
    return tokens.numel(), heads, dims, qkv_address, scale_address


def _patch_arguments(
    x: Tensor, patch: Sequence[int], first: int, patches: Tensor
) -> tuple[object, ...]:
    (batch, height, width, channels), (rows, columns) = sizes("x", x, 4), patch
    count = sizes("patches", patches, 2)[0]
    if (
        min(patch) < 1
        or not 0 <= first <= batch * -(-height // rows) * -(-width // columns) - count
    ):
        raise ArgumentError(
            f"A map of shape {list(x.shape)} has no {count} patches of {rows}x{columns} from "
            f"number {first}."
        )
    shape = library.PatchShape(height, width, channels, *x.stride(), rows, columns)
    rows_address = dense("patches", patches, (count, channels * rows * columns))
    return shape, first, count, _strided("x", x), rows_address


def _matmul_in_torch(
    left: Tensor,
    right: Tensor,
    out: Tensor,
    bias: Tensor | None,
    row_scale: Tensor | None,
    addend: Tensor | None,
) -> None:
    if addend is out and bias is None and row_scale is None:
        out.addmm_(left, right)
        return
    product = torch.empty_like(out) if addend is out else out
    if bias is None:
        torch.mm(left, right, out=product)
    else:
        torch.addmm(bias, left, right, out=product)
    if row_scale is not None:
        product.mul_(row_scale[:, None])
    if addend is not None:
        torch.add(addend, product, out=out)
