"""The real irreducible representations of C_n and D_n."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import torch
from torch import Tensor

from mmswin.equivariant.groups.group import Element, Group


@dataclass(frozen=True)
class Irrep:
    """Turns by ``frequency`` times the element's angle. In one dimension, that is a sign."""

    group: Group
    name: str
    frequency: int
    dim: int
    mirror_sign: int = 1

    @property
    def is_complex(self) -> bool:
        """Whether the quarter turn commutes with it, and so is an equivariant map too."""
        return self.dim == 2 and self.group.axis is None

    @property
    def per_field(self) -> int:
        """Its copies in the regular representation."""
        return 1 if self.is_complex else self.dim

    def matrix(self, element: Element) -> Tensor:
        mirrors, turns = divmod(self.group.index(element), self.group.n)
        angle = Fraction(360 * turns * self.frequency, self.group.n)
        matrix = Element(angle, bool(mirrors)).matrix()
        return matrix if self.dim == 2 else matrix[:1, :1] * self.mirror_sign**mirrors

    def matrices(self, subgroup: Group | None = None) -> Tensor:
        """``[elements, dim, dim]``, for the whole group or a subgroup."""
        return torch.stack([self.matrix(each) for each in (subgroup or self.group).elements])


@cache
def irreps_of(group: Group) -> tuple[Irrep, ...]:
    """The trivial irrep, the other signs, then the planes by frequency. Names are Mulliken's."""
    letters = {"A": 0, "B": group.n // 2} if group.n % 2 == 0 else {"A": 0}
    suffixes = {"": 1} if group.axis is None else {"1": 1, "2": -1}
    lines = [
        Irrep(group, letter + suffix, frequency, 1, sign)
        for letter, frequency in letters.items()
        for suffix, sign in suffixes.items()
    ]
    planes = [Irrep(group, f"E{j}", j, 2) for j in range(1, (group.n + 1) // 2)]
    return (*lines, *planes)


def range_basis(projector: Tensor) -> Tensor:
    """Orthonormal rows that span a 1x1 or 2x2 projector's range.

    Stored weights depend on this basis, so it comes from a rule and not from an eigensolver, whose
    signs differ between machines.
    """
    rank = round(float(projector.trace()))
    if rank != 1:
        return torch.eye(len(projector), dtype=projector.dtype, device="cpu")[:rank]
    # 0.3 is the squared cosine of no rational angle, so rounding never decides.
    row = projector[0 if projector[0, 0] > 0.3 else 1]
    return (row / row.norm())[None]
