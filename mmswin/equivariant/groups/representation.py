"""How a group acts on the channels of a feature."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmswin.equivariant.groups.group import Element, Group
from mmswin.equivariant.groups.irreps import Irrep, irreps_of, range_basis


@dataclass(frozen=True)
class Representation:
    """A number of copies of each irrep. It describes the last axis of a plain tensor.

    Channels are ordered (irrep, component, copy), so the trivial irrep comes first.
    """

    group: Group
    multiplicities: tuple[int, ...]

    @classmethod
    def regular(cls, group: Group, fields: int = 1) -> "Representation":
        return cls(group, tuple(irrep.per_field * fields for irrep in irreps_of(group)))

    def __iter__(self) -> Iterator[tuple[Irrep, int]]:
        return zip(irreps_of(self.group), self.multiplicities, strict=True)

    def __mul__(self, factor: int) -> "Representation":
        return Representation(self.group, tuple(factor * count for count in self.multiplicities))

    @property
    def dim(self) -> int:
        return sum(self.component_sizes)

    @property
    def component_sizes(self) -> list[int]:
        """The length of each run of channels that holds one component of one irrep."""
        return [count for irrep, count in self for _ in range(irrep.dim)]

    def copy_of_channel(self) -> Tensor:
        """For each channel, the number of its copy, counted over all irreps."""
        copies = torch.arange(sum(self.multiplicities), device="cpu").split(self.multiplicities)
        pairs = zip(irreps_of(self.group), copies, strict=True)
        return torch.cat([numbers.repeat(irrep.dim) for irrep, numbers in pairs])

    def matrix(self, element: Element) -> Tensor:
        """The orthogonal matrix by which ``element`` acts."""
        blocks = [torch.kron(irrep.matrix(element), _identity(count)) for irrep, count in self]
        return torch.block_diag(*blocks)

    def act(self, element: Element, features: Tensor) -> Tensor:
        return features @ self.matrix(element).to(features).T

    def restrict(self, subgroup: Group, parts: int = 1) -> tuple["Representation", Tensor]:
        """The same space under a subgroup, and the orthogonal matrix that takes features there.

        The matrix mixes only the components of one copy. If each irrep's copies are ``parts`` equal
        runs, such as attention heads, so are the new ones.
        """
        old_channels = _identity(self.dim).split([irrep.dim * count for irrep, count in self])
        multiplicities, rows = [], []
        for small in irreps_of(subgroup):
            pieces = [
                torch.einsum(
                    "ji,ipcx->jpcx", branch, old.view(large.dim, parts, count // parts, self.dim)
                )
                for (large, count), old in zip(self, old_channels, strict=True)
                for branch in _branches(large, small)
            ]
            rows.append(torch.cat(pieces, dim=2).flatten(0, 2))
            multiplicities.append(len(rows[-1]) // small.dim)
        return Representation(subgroup, tuple(multiplicities)), torch.cat(rows)

    def __str__(self) -> str:
        return " + ".join(f"{count} {irrep.name}" for irrep, count in self if count) or "0"


def _branches(large: Irrep, small: Irrep) -> Tensor:
    """``[copies, small.dim, large.dim]``: the copies of a subgroup's irrep within an irrep."""
    first_columns = small.matrices()[:, :, 0] * (small.dim / len(small.group))
    transfers = torch.einsum("hj,hab->jab", first_columns, large.matrices(small.group))
    starts = range_basis(transfers[0])[: 1 if small.is_complex else None]
    return torch.einsum("jab,vb->vja", transfers, starts)


def _identity(size: int) -> Tensor:
    return torch.eye(size, dtype=torch.float64, device="cpu")
