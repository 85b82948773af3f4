"""``mmswin::attention``: window attention that keeps nothing but its inputs for backward."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mmswin.ops import reference
from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import WindowGeometry
from mmswin.ops.native import kernels
from mmswin.ops.native.registration import Gradients, register


def geometry_of(
    window: Sequence[int], shift: Sequence[int], pad_after_shift: bool
) -> WindowGeometry:
    """A geometry from the lists that an operator's schema allows."""
    (rows, columns), (row_shift, column_shift) = window, shift
    return WindowGeometry((rows, columns), (row_shift, column_shift), pad_after_shift)


def attention_flops(shape: Sequence[int], geometry: WindowGeometry) -> int:
    """Of the two products in every window of a ``[B, H, W, C]`` output, padding included."""
    batch, height, width, channels = shape
    rows, columns = geometry.axes(height, width)
    return (
        4 * batch * rows.windows * columns.windows * (rows.window * columns.window) ** 2 * channels
    )


class Attention(NamedTuple):
    qkv: Tensor
    bias_table: Tensor
    pad_value: Tensor
    window: Sequence[int]
    shift: Sequence[int]
    pad_after_shift: bool
    scale: float

    @property
    def geometry(self) -> WindowGeometry:
        return geometry_of(self.window, self.shift, self.pad_after_shift)

    def definition(self) -> Tensor:
        pad_value = self.pad_value.to(self.qkv.dtype)
        return reference.run(
            AttentionCall(self.qkv, self.bias_table, self.geometry, pad_value, self.scale, 0.0)
        )

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return (*self.qkv.shape[:-1], self.qkv.shape[-1] // 3), (0,)

    def flops(self) -> int:
        return attention_flops(self.shapes()[0], self.geometry)

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        kernels.attention(self.qkv, self.bias_table, self.pad_value, self.geometry, self.scale, out)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        qkv = self.qkv
        kernels.attention_backward(
            qkv,
            self.bias_table,
            self.pad_value,
            self.geometry,
            self.scale,
            grad,
            grad_qkv=gradients["qkv"] if "qkv" in gradients else kernels.empty(qkv, *qkv.shape),
            grad_table=gradients.get("bias_table"),
            grad_pad_value=gradients.get("pad_value"),
        )


attention = register("attention", Attention)
