"""Transformers that are exactly equivariant to rotations and flips."""
