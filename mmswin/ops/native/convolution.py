"""``mmswin::convolution``: a 3x3 convolution in a quarter of the multiplications (Winograd's)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.ops.native.kernels import active_library, dense, matmul, optional, sizes
from mmswin.ops.native.registration import Gradients, register

CHANNEL_STEP = 16


class Convolution(NamedTuple):
    """``relu(scale * (conv(x) + addend) + bias)``, with a stride and a padding of 1.

    ``scale`` and ``relu`` are for inference: they have no backward pass.
    """

    x: Tensor  # [B, H, W, C]
    weight: Tensor  # [outputs, C, 3, 3]; both are multiples of CHANNEL_STEP
    bias: Tensor | None
    addend: Tensor | None
    scale: Tensor | None
    relu: bool

    def definition(self) -> Tensor:
        out = F.conv2d(self.x.permute(0, 3, 1, 2), self.weight, padding=1).permute(0, 2, 3, 1)
        out = out if self.addend is None else out + self.addend
        out = out if self.scale is None else out * self.scale
        out = out if self.bias is None else out + self.bias
        return out.relu() if self.relu else out

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return (*self.x.shape[:3], self.weight.shape[0]), (0,)

    def flops(self) -> int:
        """The definition's, so that a model's count does not depend on how it runs."""
        return 2 * self.x.shape[:3].numel() * self.weight.numel()

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        shape, (x, weight, result) = _checked(self.x, self.weight, out)
        extras = (
            optional("addend", self.addend, out.shape),
            optional("scale", self.scale, out.shape[3:]),
            optional("bias", self.bias, out.shape[3:]),
        )
        _run("convolution", shape, x, weight, False, *extras, self.relu, result)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        if self.scale is not None or self.relu:
            raise ArgumentError("The native convolution has no gradient with a scale or a ReLU.")
        if "x" in gradients:
            shape, (grad_x, weight, incoming) = _checked(gradients["x"], self.weight, grad)
            backwards, no_extras = (*shape[:3], shape[4], shape[3]), (None, None, None, False)
            _run("convolution", backwards, incoming, weight, True, *no_extras, grad_x)
        if "weight" in gradients:
            shape, (x, grad_weight, incoming) = _checked(self.x, gradients["weight"], grad)
            _run("convolution_backward", shape, x, incoming, grad_weight)
        if "bias" in gradients:
            pixels = grad.flatten(0, 2)
            matmul(grad.new_ones(1, len(pixels)), pixels, gradients["bias"][None])
        if "addend" in gradients:
            gradients["addend"].copy_(grad)


def _checked(x: Tensor, weight: Tensor, out: Tensor) -> tuple[Sequence[int], Sequence[int]]:
    """The kernel's shape, and the three addresses."""
    (*size, inputs), outputs = sizes("x", x, 4), len(weight)
    if inputs % CHANNEL_STEP or outputs % CHANNEL_STEP:
        raise ArgumentError(
            f"The native convolution takes channels in multiples of {CHANNEL_STEP}; got "
            f"{inputs} and {outputs}."
        )
    return (*size, inputs, outputs), (
        dense("x", x, x.shape),
        dense("weight", weight, (outputs, inputs, 3, 3)),
        dense("out", out, (*size, outputs)),
    )


def _run(kernel: str, shape: Sequence[int], *arguments: object) -> None:
    active_library().run(kernel, library.ConvolutionShape(*shape), *arguments)


convolution = register("convolution", Convolution)
