"""``mmswin::resample``: mixing a map's rows by one sparse matrix, and its columns by another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.ops.native.kernels import active_library, dense, optional, sizes
from mmswin.ops.native.registration import Gradients, register


class Resample(NamedTuple):
    """With one tap, and interpolation's weights in the matrices, this is resizing.

    With three, each pixel has nine versions, which the matrices can send to different places.
    """

    x: Tensor  # [B, h, w, taps, taps, C]
    by_row: Tensor  # [H, h, taps]
    by_column: Tensor  # [W, w, taps]
    addend: Tensor | None  # [B, H, W, C]

    def definition(self) -> Tensor:
        out = torch.einsum("Xxj,byxijc->byiXc", self.by_column, self.x)
        out = torch.einsum("Yyi,byiXc->bYXc", self.by_row, out)
        return out if self.addend is None else out + self.addend

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        size = self.by_row.shape[0], self.by_column.shape[0]
        return (self.x.shape[0], *size, self.x.shape[-1]), (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        matrices = self.by_row.flatten(1), self.by_column.flatten(1)
        _run(self.x, *matrices, self.addend, out[:, :, :, None, None])

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        if gradients.keys() & {"by_row", "by_column"}:
            raise ArgumentError("The native resample gives its matrices no gradient; detach them.")
        if "x" in gradients:
            by_row, by_column = (
                matrix.flatten(1).t().contiguous() for matrix in (self.by_row, self.by_column)
            )
            _run(grad[:, :, :, None, None], by_row, by_column, None, gradients["x"])
        if "addend" in gradients:
            gradients["addend"].copy_(grad)


def _run(x: Tensor, by_row: Tensor, by_column: Tensor, addend: Tensor | None, out: Tensor) -> None:
    batch, height, width, taps, _, channels = sizes("x", x, 6)
    _, rows, columns, out_taps, _, _ = sizes("out", out, 6)
    active_library().run(
        "resample",
        library.ResampleShape(batch, channels, height, width, taps, rows, columns, out_taps),
        dense("x", x, (batch, height, width, taps, taps, channels)),
        dense("by_row", by_row, (rows * out_taps, height * taps)),
        dense("by_column", by_column, (columns * out_taps, width * taps)),
        optional("addend", addend, (batch, rows, columns, out_taps**2 * channels)),
        dense("out", out, (batch, rows, columns, out_taps, out_taps, channels)),
    )


resample = register("resample", Resample)
