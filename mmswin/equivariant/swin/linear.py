"""The equivariant linear layer on regular fields: y_g = sum over k of W_k x_{gk}, plus a bias."""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Group, GSet
from mmswin.equivariant.layers import Constant, block_diagonal_linear
from mmswin.ops import native
from mmswin.ops.fusion import can_fuse
from mmswin.ops.precision import autocast_off

LINEAR_FORMS = ("auto", "dense", "fourier")
# Below this many channels, torch's operators take longer to transform than the transform saves.
_FOURIER_FROM_CHANNELS = 384


class Spectrum(NamedTuple):
    """How a layer's matrices W_k become one block for each irrep."""

    transform: Tensor  # [coefficients, orientations]
    combinations: Tensor  # [matrices, orientations]: each is a weighted sum of the W_k
    entries: tuple[tuple[int, ...], ...]  # the matrix from coefficient b to a, or -1, at [a][b]
    blocks: tuple[range, ...]  # the coefficients that each block of the diagonal joins


@cache
def spectrum_of(group: Group) -> Spectrum:
    content, transform = GSet.of_cosets(group, "C1").fourier()
    shifts = F.one_hot(relative_orientations(group)).double()
    weights = torch.einsum("ag,ghk,bh->abk", transform, shifts, transform)
    sizes = [
        size
        for irrep, count in content
        for size in ([2 * count] if irrep.is_complex else [count] * irrep.dim)
    ]
    blocks = tuple(range(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes)))
    distinct: list[Tensor] = []
    entries = [[-1] * len(group) for _ in group.elements]
    for a, b in ((a, b) for block in blocks for a in block for b in block):
        same = [i for i, each in enumerate(distinct) if torch.allclose(each, weights[a, b])]
        entries[a][b] = same[0] if same else len(distinct)
        distinct += [] if same else [weights[a, b]]
    return Spectrum(transform, torch.stack(distinct), tuple(map(tuple, entries)), blocks)


def relative_orientations(group: Group) -> Tensor:
    """The number of g^-1 h, at ``[g, h]``."""
    numbers = [[group.index(g.inverse() * h) for h in group.elements] for g in group.elements]
    return torch.tensor(numbers, device="cpu")


class GroupLinear(nn.Module):
    """``weight[k]`` is W_k. Without ``cross_weights``, only the identity has one.

    ``form`` chooses between two ways to the same result: one dense matrix, or a Fourier transform
    over the group and then the block-diagonal matrix of an irrep linear layer.
    """

    def __init__(
        self,
        group: Group,
        in_fields: int,
        out_fields: int,
        bias: bool = True,
        *,
        cross_weights: bool = True,
        form: str = "auto",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.group, self.form, self.backend = group, form, backend
        self.orientations = len(group)
        matrices = len(group) if cross_weights else 1
        self.weight = nn.Parameter(torch.empty(matrices, out_fields, in_fields))
        self.bias = nn.Parameter(torch.empty(out_fields)) if bias else None
        spectrum = spectrum_of(group)
        self.entries, self._blocks = spectrum.entries, spectrum.blocks
        self.transform = Constant(spectrum.transform)
        self.combinations = Constant(spectrum.combinations)
        self.relative = Constant(relative_orientations(group).flatten())
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.trunc_normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @property
    def mixes(self) -> bool:
        return len(self.weight) > 1

    @property
    def runs_dense(self) -> bool:
        is_narrow = min(self.weight.shape[1:]) * self.orientations < _FOURIER_FROM_CHANNELS
        # A GPU multiplies faster than it could launch the transform's thirty operators.
        suits_dense = is_narrow or self.weight.is_cuda
        return self.mixes and (self.form == "dense" or (self.form == "auto" and suits_dense))

    def forward(self, x: Tensor) -> Tensor:
        if self.runs_dense:
            return self._linear(x, *self.dense())
        fields = x.unflatten(-1, (self.orientations, -1))
        if not self.mixes:
            y = self._linear(fields.flatten(-3, -2), self.weight[0], self.bias)
            return y.reshape(*x.shape[:-1], self.orientations * y.shape[-1])
        transform = self.transform.value.to(x.dtype)
        y = block_diagonal_linear((transform @ fields).flatten(-2), self._diagonal())
        y = transform.T @ y.unflatten(-1, (self.orientations, -1))
        return (y if self.bias is None else y + self.bias.to(y.dtype)).flatten(-2)

    def dense(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of the ``nn.Linear`` that computes the same."""
        size = self.orientations
        weight = self.weight if self.mixes else F.pad(self.weight, (0, 0, 0, 0, 0, size - 1))
        blocks = weight.index_select(0, self.relative.value).unflatten(0, (size, size))
        bias = None if self.bias is None else self.bias.repeat(size)
        return blocks.transpose(1, 2).flatten(2).flatten(0, 1), bias

    def spectral_matrices(self) -> Tensor:
        """``[matrices, out_fields, in_fields]``, which ``entries`` points into."""
        with autocast_off(self.weight):
            return torch.tensordot(self.combinations.value, self.weight, 1)

    def _diagonal(self) -> list[Tensor]:
        matrices = self.spectral_matrices().unbind()
        return [
            torch.cat([torch.cat([matrices[self.entries[a][b]] for b in block], 1) for a in block])
            if len(block) > 1
            else matrices[self.entries[block[0]][block[0]]]
            for block in self._blocks
        ]

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if can_fuse(self.backend, x, weight, bias):
            return native.project(x, weight, bias, None, None, 0.0, (1, 1))
        return F.linear(x, weight, bias)

    def extra_repr(self) -> str:
        _, outputs, inputs = self.weight.shape
        return f"{self.group}, {inputs} -> {outputs} fields, cross_weights={self.mixes}"
