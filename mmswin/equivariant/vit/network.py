"""The ViT's layers, put together."""

from functools import partial

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import GSet, Representation
from mmswin.equivariant.layers import (
    EquivariantAttention,
    EquivariantBlock,
    FourierActivation,
    Invariants,
    IrrepNorm,
    TokenEmbedding,
)
from mmswin.equivariant.vit.design import Design
from mmswin.equivariant.vit.grids import Grid


class Network(nn.Module):
    """Everything from an image to invariant features."""

    def __init__(self, design: Design, drop_path_rate: float = 0.0) -> None:
        super().__init__()
        self.design = design
        root, *subgroups = design.lineage
        self.group = design.lineage[-1]
        self.grid = Grid(design.grid, root, design.img_size, design.patch_size)

        original = Representation.regular(root, design.embed_dims // len(root))
        self.representation, basis = original, None
        for subgroup in subgroups:
            self.representation, step = self.representation.restrict(subgroup)
            basis = step if basis is None else step @ basis
        spaces = [
            (GSet.of_cosets(root, subgroup).restrict(self.group), copies)
            for subgroup, copies in design.gset.items()
        ]
        make_norm = partial(IrrepNorm, self.representation, centred=original.multiplicities[0])

        pixels, centres = self.grid.gsets(self.group)
        self.embedding = TokenEmbedding(pixels, centres, design.in_channels, self.representation)
        self.blocks = nn.Sequential()
        for index in range(design.depth):
            attention = EquivariantAttention(
                self.representation, design.num_heads, design.attention
            )
            rate = drop_path_rate * index / max(design.depth - 1, 1)
            block = EquivariantBlock(attention, FourierActivation(spaces), make_norm, rate)
            self.blocks.append(block)
        self.norm = make_norm()
        self.invariants = Invariants(original, basis)

    def encode(self, patches: Tensor) -> Tensor:
        """The grid's patches to ``[B, 1 + patches, embed_dims]`` tokens, the class token first."""
        return self.norm(self.blocks(self.embedding(patches)))


def unseeded_network(design: Design) -> Network:
    """A float64 network to hold given weights, built without drawing on the random state."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return Network(design).double()
