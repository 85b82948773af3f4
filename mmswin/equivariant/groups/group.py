"""The groups C_n and D_n.

Points are (row, column). So a positive angle turns an image anticlockwise, as ``torch.rot90`` does,
and the mirror diag(1, -1) swaps left and right. Angles are exact fractions of degrees.
"""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import torch
from torch import Tensor

from mmswin.errors import ArgumentError

_NAME = re.compile(r"C([1-9]\d*)|D([1-9]\d*)(?:@(\d+(?:\.\d+|/[1-9]\d*)?))?")


@dataclass(frozen=True)
class Element:
    """The map R(angle) S^mirrored: mirror left and right if asked, and then turn."""

    angle: Fraction = Fraction(0)
    mirrored: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "angle", Fraction(self.angle) % 360)

    def __mul__(self, other: "Element") -> "Element":
        turn = -other.angle if self.mirrored else other.angle
        return Element(self.angle + turn, self.mirrored != other.mirrored)

    def inverse(self) -> "Element":
        return self if self.mirrored else Element(-self.angle)

    def matrix(self) -> Tensor:
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        sign = -1 if self.mirrored else 1
        rows = [[cos, -sign * sin], [sin, sign * cos]]
        return torch.tensor(rows, dtype=torch.float64, device="cpu")

    def __str__(self) -> str:
        if self.mirrored:
            return f"mirror {float(self.angle / 2):.4g}"
        return f"turn {float(self.angle):.4g}" if self.angle else "identity"


@dataclass(frozen=True)
class Group:
    """C_n, or with an ``axis`` D_n, whose first mirror line is that far from the vertical.

    Element number ``m * n + k`` is R(360 k / n) times the first mirror to the power ``m``.
    """

    n: int
    axis: Fraction | None = None

    def __post_init__(self) -> None:
        if self.axis is not None:
            object.__setattr__(self, "axis", Fraction(self.axis) % Fraction(180, self.n))

    @classmethod
    def named(cls, name: "str | Group", argument: str = "group") -> "Group":
        """``'C4'``, ``'D6'``, or with tilted mirror lines ``'D2@45'``."""
        if isinstance(name, Group):
            return name
        match = _NAME.fullmatch(name.upper()) if isinstance(name, str) else None
        if match is None:
            raise ArgumentError(
                f"{argument}={name!r} names no group. Write Cn for n rotations, or Dn for those "
                "and n mirrors: 'C4', 'D6'. 'C1' has no symmetry, and 'D1' the left-right flip."
            )
        cyclic, dihedral, axis = match.groups()
        return cls(int(cyclic)) if cyclic else cls(int(dihedral), Fraction(axis or 0))

    @cached_property
    def elements(self) -> tuple[Element, ...]:
        turns = tuple(Element(Fraction(360 * k, self.n)) for k in range(self.n))
        if self.axis is None:
            return turns
        mirror = Element(2 * self.axis, mirrored=True)
        return turns + tuple(turn * mirror for turn in turns)

    @cached_property
    def _numbers(self) -> dict[Element, int]:
        return {element: number for number, element in enumerate(self.elements)}

    def index(self, element: Element) -> int:
        if element not in self:
            raise ArgumentError(f"The element '{element}' is not in {self}.")
        return self._numbers[element]

    def subgroups(self) -> tuple["Group", ...]:
        """Every subgroup, conjugate ones too, from the smallest to the group itself."""
        divisors = [d for d in range(1, self.n + 1) if self.n % d == 0]
        found = [Group(d) for d in divisors]
        if self.axis is not None:
            step = Fraction(180, self.n)
            found += [Group(d, self.axis + j * step) for d in divisors for j in range(self.n // d)]
        return tuple(sorted(found, key=len))

    def subgroup(self, name: "str | Group", argument: str = "subgroup") -> "Group":
        """The named group, which must lie in this one."""
        group = Group.named(name, argument)
        if not group <= self:
            raise ArgumentError(
                f"{argument}={str(group)!r} is not a subgroup of {self}. Its subgroups are "
                f"{', '.join(map(str, self.subgroups()))}."
            )
        return group

    def cosets(self, subgroup: "str | Group") -> tuple[tuple[Element, ...], ...]:
        """The left cosets gH, starting with H itself."""
        members = self.subgroup(subgroup).elements
        cosets = []
        seen: set[Element] = set()
        for element in self.elements:
            if element not in seen:
                cosets.append(tuple(element * member for member in members))
                seen.update(cosets[-1])
        return tuple(cosets)

    def __len__(self) -> int:
        return self.n if self.axis is None else 2 * self.n

    def __contains__(self, element: Element) -> bool:
        return element in self._numbers

    def __le__(self, other: "Group") -> bool:
        return all(element in other for element in self.elements)

    def __str__(self) -> str:
        if self.axis is None:
            return f"C{self.n}"
        return f"D{self.n}@{self.axis}" if self.axis else f"D{self.n}"

    def __repr__(self) -> str:
        return f"Group.named({str(self)!r})"
