"""Finite sets that a group permutes, and their Fourier transforms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmswin.equivariant.groups.group import Element, Group
from mmswin.equivariant.groups.irreps import irreps_of, range_basis
from mmswin.equivariant.groups.representation import Representation
from mmswin.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class GSet:
    """``action[g, x]`` is the point to which element number ``g`` takes point ``x``."""

    group: Group
    action: Tensor

    @classmethod
    def of_cosets(cls, group: Group, subgroup: Group | str) -> "GSet":
        """The coset space G/H. With H = C1, that is the group itself, in its own order."""
        cosets = group.cosets(subgroup)
        numbers = {member: number for number, coset in enumerate(cosets) for member in coset}
        action = [[numbers[each * coset[0]] for coset in cosets] for each in group.elements]
        return cls(group, torch.tensor(action, device="cpu"))

    @classmethod
    def of_points(cls, group: Group, points: Tensor) -> "GSet":
        """Distinct ``[points, 2]`` in the plane, which the group must map onto each other."""
        points, action = points.double(), []
        for element in group.elements:
            moved = points @ element.matrix().T
            action.append(torch.cdist(moved, points).argmin(1))
            if not torch.allclose(points[action[-1]], moved, atol=1e-6):
                raise ArgumentError(f"These points lack the symmetry '{element}' of {group}.")
        return cls(group, torch.stack(action))

    def __len__(self) -> int:
        return self.action.shape[1]

    def act(self, element: Element, values: Tensor, axis: int = -1) -> Tensor:
        """Move the values along ``axis``, one for each point, with their points."""
        sources = self.action[self.group.index(element.inverse())]
        return values.index_select(axis, sources.to(values.device))

    def restrict(self, subgroup: Group) -> "GSet":
        return GSet(subgroup, self.action[[self.group.index(each) for each in subgroup.elements]])

    def orbits(self) -> list[list[int]]:
        first_points = self.action.amin(0).unique()
        return [self.action[:, first].unique().tolist() for first in first_points]

    def fourier(self) -> tuple[Representation, Tensor]:
        """The irreps in a function on the set, and the orthogonal matrix that finds them."""
        orbits = self.orbits()
        multiplicities, rows = [], []
        for irrep in irreps_of(self.group):
            matrices = irrep.matrices()
            copies = [matrices.new_zeros(irrep.dim, 0, len(self))]
            for orbit in orbits:
                reached = self.action[:, orbit[0]]
                fixed = range_basis(matrices[reached == orbit[0]].mean(0))
                # Of a complex irrep's two vectors, the second gives the first one's rows again.
                fixed = fixed[: 1 if irrep.is_complex else None]
                values = torch.einsum("gjk,vk->jvg", matrices, fixed)
                # Each point is reached once for each element of its stabiliser.
                scale = (irrep.dim * len(orbit)) ** 0.5 / len(self.group)
                empty = matrices.new_zeros(irrep.dim, len(fixed), len(self))
                copies.append(empty.index_add(2, reached, values * scale))
            rows.append(torch.cat(copies, dim=1).flatten(0, 1))
            multiplicities.append(len(rows[-1]) // irrep.dim)
        return Representation(self.group, tuple(multiplicities)), torch.cat(rows)
