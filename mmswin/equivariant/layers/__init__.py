"""Equivariant layers. Features are plain tensors whose last axis a ``Representation`` describes."""

from mmswin.equivariant.layers.activation import FourierActivation
from mmswin.equivariant.layers.attention import ATTENTION_KINDS, EquivariantAttention
from mmswin.equivariant.layers.block import EquivariantBlock
from mmswin.equivariant.layers.constant import Constant
from mmswin.equivariant.layers.embedding import GSetLinear, TokenEmbedding
from mmswin.equivariant.layers.invariants import Invariants
from mmswin.equivariant.layers.linear import IrrepLinear, block_diagonal_linear
from mmswin.equivariant.layers.norm import IrrepNorm

__all__ = [
    "ATTENTION_KINDS",
    "Constant",
    "EquivariantAttention",
    "EquivariantBlock",
    "FourierActivation",
    "GSetLinear",
    "Invariants",
    "IrrepLinear",
    "IrrepNorm",
    "TokenEmbedding",
    "block_diagonal_linear",
]
