"""The finite subgroups of O(2) and their real representations, in float64 on the CPU."""

from mmswin.equivariant.groups.group import Element, Group
from mmswin.equivariant.groups.gset import GSet
from mmswin.equivariant.groups.irreps import Irrep, irreps_of
from mmswin.equivariant.groups.representation import Representation

__all__ = ["Element", "GSet", "Group", "Irrep", "Representation", "irreps_of"]
