"""``mmswin::group_norm`` and ``mmswin::moments``: group norm and its ReLU on a channels-last map.

Batch norm is the case of one image and a group for each channel. torch's own channels-last norms
sum naively, and are off by up to 1e-3 on a channel whose mean is ten times its deviation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.ops.native.kernels import active_library, dense, optional, sizes
from mmswin.ops.native.registration import Gradients, register

# The pixels that are summed in float32, before float64 takes over.
_BLOCK = 256


class Moments(NamedTuple):
    """Each group's mean and variance, as ``[2, B, groups]``. It takes a detached map."""

    x: Tensor  # [B, pixels, C]
    groups: int

    def definition(self) -> Tensor:
        grouped = self.x.unflatten(2, (self.groups, -1))
        return torch.stack(torch.var_mean(grouped, (1, 3), correction=0)[::-1])

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return (2, self.x.shape[0], self.groups), (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        # Around a guess at the mean, the squares do not cancel.
        sample = self.x[:, :: max(self.x.shape[1] // 61, 8)]
        guess = _by_group(sample.mean(1), self.groups)
        first, second = _means(self.x, [_by_channel(guess, self.x)], self.groups)
        out[0], out[1] = guess + first, (second - first * first).clamp(min=0)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        raise ArgumentError("The native moments have no gradient; group_norm's includes theirs.")


class GroupNorm(NamedTuple):
    x: Tensor  # [B, pixels, C]
    weight: Tensor
    bias: Tensor
    moments: Tensor  # of x
    eps: float
    relu: bool

    def definition(self) -> Tensor:
        out = F.group_norm(self.x.mT, self.moments.shape[2], self.weight, self.bias, self.eps).mT
        return out.relu() if self.relu else out

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.x.shape, (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        _run("group_norm", self.x, self._coefficients()[0], self.relu, None, out)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        x, (coefficients, inverse_deviation) = self.x, self._coefficients()
        grad_bias, moment = _sums(x, coefficients, self.relu, grad)
        grad_weight = moment * inverse_deviation
        for name, by_image in (("weight", grad_weight), ("bias", grad_bias)):
            if name in gradients:
                gradients[name].copy_(by_image.sum(0))
        if "x" in gradients:
            # What reaches x through the variance, and through the mean.
            slope, offset = (
                _by_channel(_by_group(total * self.weight, self.moments.shape[2]), x)
                * (inverse_deviation / -x.shape[1])
                for total in (grad_weight, grad_bias)
            )
            coefficients += [(slope * inverse_deviation).float(), offset.float()]
            _run("group_norm", x, coefficients, self.relu, grad, gradients["x"])

    def _coefficients(self) -> tuple[list[Tensor], Tensor]:
        mean, variance = self.moments
        inverse_deviation = _by_channel((variance + self.eps).rsqrt(), self.x)
        scale = inverse_deviation * self.weight
        return [_by_channel(mean, self.x), scale, self.bias.expand_as(scale)], inverse_deviation


def _by_group(by_channel: Tensor, groups: int) -> Tensor:
    return by_channel.unflatten(-1, (groups, -1)).mean(-1)


def _by_channel(by_group: Tensor, x: Tensor) -> Tensor:
    return by_group[..., None].expand(-1, -1, x.shape[2] // by_group.shape[1]).flatten(1)


def _means(x: Tensor, coefficients: list[Tensor], groups: int) -> Tensor:
    return _by_group(_sums(x, coefficients, False, None), groups) / x.shape[1]


def _sums(x: Tensor, coefficients: list[Tensor], relu: bool, grad: Tensor | None) -> Tensor:
    """Over each image's pixels, as ``[2, B, C]``."""
    images, pixels, channels = x.shape
    blocks = x.new_zeros(images, -(-pixels // _BLOCK), 2, channels)
    _run("group_norm_sums", x, coefficients, relu, grad, blocks)
    return blocks.sum(1, dtype=torch.float64).transpose(0, 1)


def _run(
    kernel: str, x: Tensor, coefficients: list[Tensor], relu: bool, grad: Tensor | None, out: Tensor
) -> None:
    images, pixels, channels = sizes("x", x, 3)
    stacked = torch.stack(coefficients, 1)
    active_library().run(
        kernel,
        library.NormShape(images, pixels, channels, _BLOCK),
        dense("x", x, x.shape),
        dense("the norm's coefficients", stacked, (images, len(coefficients), channels)),
        relu,
        optional("grad", grad, x.shape),
        dense("out", out, out.shape),
    )


moments = register("moments", Moments)
group_norm = register("group_norm", GroupNorm)
