"""``mmswin::cosine``: V2's ``normalise_heads`` in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mmswin.ops.cosine import normalise_heads
from mmswin.ops.native import kernels
from mmswin.ops.native.registration import Gradients, register


class Cosine(NamedTuple):
    qkv: Tensor  # [..., 3C]
    scale: Tensor  # [heads]

    def definition(self) -> Tensor:
        return normalise_heads(self.qkv, self.scale)

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.qkv.shape, (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        kernels.cosine(self.qkv, self.scale, out)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        qkv = self.qkv
        grad_qkv = gradients["qkv"] if "qkv" in gradients else kernels.empty(qkv, *qkv.shape)
        kernels.cosine_backward(qkv, self.scale, grad, grad_qkv, gradients.get("scale"))


cosine = register("cosine", Cosine)
