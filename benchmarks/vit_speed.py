"""Time the irrep linear layer and the equivariant ViT against dense ones of the same width.

python benchmarks/vit_speed.py
"""

import torch
from speedups import HEADER, row
from torch import nn

from mmswin.equivariant.groups import Group, Representation
from mmswin.equivariant.layers import IrrepLinear
from mmswin.equivariant.vit import EquivariantViT

WIDTH = 768


def main() -> None:
    print(f"Width {WIDTH}, float32, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print(HEADER)
    tokens = torch.randn(16, 197, WIDTH, requires_grad=True)
    for name in ("D1", "C4", "D4", "D6"):
        group = Group.named(name)
        fields = Representation.regular(group, WIDTH // len(group))
        print(row(f"{name} linear", nn.Linear(WIDTH, WIDTH), IrrepLinear(fields, fields), tokens))
    plain, equivariant = (
        EquivariantViT(name, "square", 224, 1000, embed_dims=WIDTH, depth=12, num_heads=12)
        for name in ("C1", "D4")
    )
    print(row("D4 ViT-B/16", plain, equivariant, torch.randn(2, 3, 224, 224)))


if __name__ == "__main__":
    main()
