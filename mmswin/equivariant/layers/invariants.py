"""From equivariant features to invariant ones."""

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import Representation
from mmswin.equivariant.layers.constant import Constant


class Invariants(nn.Module):
    """The trivial irrep, and the length of every other copy.

    ``basis`` is the matrix of ``representation.restrict``, if the features are a subgroup's. A
    restricted model keeps its parent's invariants, which no linear head could make from its own.
    """

    def __init__(self, representation: Representation, basis: Tensor | None = None) -> None:
        super().__init__()
        self.out_channels = sum(representation.multiplicities)
        self.basis = None if basis is None else Constant(basis)
        self._shapes = [(irrep.dim, count) for irrep, count in representation]

    def forward(self, x: Tensor) -> Tensor:
        if self.basis is not None:
            x = x @ self.basis.value
        trivial, *others = x.split([dim * count for dim, count in self._shapes], dim=-1)
        lengths = [
            torch.linalg.vector_norm(copies.unflatten(-1, shape), dim=-2)
            for copies, shape in zip(others, self._shapes[1:], strict=True)
        ]
        return torch.cat([trivial, *lengths], dim=-1)
