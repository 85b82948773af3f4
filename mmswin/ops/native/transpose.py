"""``mmswin::transpose``: a copy with the last two axes swapped, to change a map's layout."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mmswin.ops.native.kernels import active_library, dense, sizes
from mmswin.ops.native.registration import Gradients, register


class Transpose(NamedTuple):
    x: Tensor  # [B, rows, columns]

    def definition(self) -> Tensor:
        return self.x.mT

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        batch, rows, columns = self.x.shape
        return (batch, columns, rows), (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        _run(self.x, out)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        _run(grad, gradients["x"])


def _run(x: Tensor, out: Tensor) -> None:
    shape = sizes("x", x, 3)
    active_library().run("transpose", *shape, dense("x", x, shape), dense("out", out, x.mT.shape))


transpose = register("transpose", Transpose)
