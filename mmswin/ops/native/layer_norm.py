"""``mmswin::layer_norm``: a norm over channels that can write its result as NCHW."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.native import kernels
from mmswin.ops.native.registration import Gradients, register


class LayerNorm(NamedTuple):
    x: Tensor  # [B, H, W, C]
    weight: Tensor
    bias: Tensor
    eps: float
    channels_first: bool

    def definition(self) -> Tensor:
        out = F.layer_norm(self.x, self.x.shape[-1:], self.weight, self.bias, self.eps)
        return out.permute(0, 3, 1, 2) if self.channels_first else out

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        batch, height, width, channels = self.x.shape
        return (batch, channels, height, width) if self.channels_first else self.x.shape, (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        kernels.layer_norm(self.x, self.weight, self.bias, self.eps, out, self.channels_first)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        kernels.layer_norm_backward(
            self.x,
            self.weight,
            self.eps,
            grad,
            self.channels_first,
            grad_x=gradients.get("x"),
            grad_weight=gradients.get("weight"),
            grad_bias=gradients.get("bias"),
        )


layer_norm = register("layer_norm", LayerNorm)
