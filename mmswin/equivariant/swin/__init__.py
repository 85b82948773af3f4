"""The equivariant Swin. Its maps are ``[B, H, W, C]``, with channels ordered (orientation, field).

A group element u moves them as (u x)_g = u x_{u^-1 g}: it turns the map, and permutes orientations.
"""

from mmswin.equivariant.swin.model import EquivariantSwin, EquivariantSwinV2

__all__ = ["EquivariantSwin", "EquivariantSwinV2"]
