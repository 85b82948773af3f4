"""Attention over the whole map: exact, at quadratic cost, or estimated at linear cost."""

from typing import Any

import torch
from torch import Tensor

from mmswin.backbones.ablations.terms import AblatedAttention
from mmswin.ops.precision import at_least_float32, autocast_off


class GlobalAttention(AblatedAttention):
    """Every token attends to every other, as in ViT. There is no position bias."""

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.split_heads(self.project(x)[0].flatten(1, 2))
        return self.project_out(self.mix(query, key, value).transpose(1, 2).reshape(x.shape))

    def mix(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.attend(query, key, value, None)

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}"


class PerformerAttention(GlobalAttention):
    """FAVOR+ (Choromanski et al. 2021, arXiv 2009.14794): positive orthogonal random features.

    exp(q·k) is the mean over Gaussian w of exp(w·q - |q|²/2) exp(w·k - |k|²/2), so a fixed sample
    of w lets the keys be summed once for all queries. The sample is never drawn again.
    """

    random_features: Tensor

    def __init__(self, *layer: Any, features: int, **options: Any) -> None:
        super().__init__(*layer, **options)
        head_dims = self.channels // self.num_heads
        self.register_buffer("random_features", torch.empty(features, head_dims))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.random_features.copy_(_orthogonal_gaussian(*self.random_features.shape))

    def mix(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dtype = value.dtype
        with autocast_off(query):
            query, key, value = map(at_least_float32, (query, key, value))
            features = self.random_features.to(query.dtype).t() * self.scale**0.5
            exponents = key @ features - key.square().sum(3, keepdim=True) * (self.scale / 2)
            # Each feature averages the values, and each query averages the features. Written as
            # two softmaxes, the estimate cannot overflow, and needs no epsilon to bias it.
            peak = exponents.detach().amax(2, keepdim=True)
            weights = (exponents - peak).exp()
            mass = weights.sum(2, keepdim=True)
            averages = (weights.transpose(2, 3) @ value) / mass.transpose(2, 3)
            return ((query @ features + (peak + mass.log())).softmax(3) @ averages).to(dtype)

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}, features={len(self.random_features)}"


def _orthogonal_gaussian(count: int, dims: int) -> Tensor:
    """Gaussian rows, orthogonal in blocks. They are the same in every process and for any seed."""
    generator = torch.Generator().manual_seed(0)
    shape = (2, -(-count // dims), dims, dims)
    blocks, lengths = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    rotations, triangles = torch.linalg.qr(blocks)
    # Without these signs, QR would favour some directions.
    rotations = rotations * triangles.diagonal(dim1=1, dim2=2).sign()[:, None]
    return (rotations * lengths.norm(dim=2, keepdim=True)).flatten(0, 1)[:count]
