"""The flat vision transformer for any C_n or D_n, after Ông and Bökman (arXiv 2606.27864)."""

from mmswin.equivariant.vit.model import EquivariantViT

__all__ = ["EquivariantViT"]
