"""Time the irrep linear layer and the equivariant ViT against dense ones of the same width.

python benchmarks/vit_speed.py
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import Group, Representation
from mmswin.equivariant.layers import IrrepLinear
from mmswin.equivariant.vit import EquivariantViT

WIDTH, REPEATS = 768, 7


def speedup(dense: Callable[[], object], ours: Callable[[], object]) -> str:
    """The median of the ratios of calls that take turns, after one of each to warm up."""
    pairs = [(_seconds(dense), _seconds(ours)) for _ in range(REPEATS + 1)][1:]
    ratios = sorted(theirs / mine for theirs, mine in pairs)
    return f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def row(label: str, dense: nn.Module, ours: nn.Module, x: Tensor) -> str:
    with torch.no_grad():
        inference = speedup(lambda: dense(x), lambda: ours(x))
    training = speedup(lambda: dense(x).sum().backward(), lambda: ours(x).sum().backward())
    sizes = [sum(parameter.numel() for parameter in each.parameters()) for each in (dense, ours)]
    return f"| {label} | 1/{sizes[0] / sizes[1]:.1f} | {inference} | {training} |"


def main() -> None:
    print(f"Width {WIDTH}, float32, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| | Parameters | Inference | Training step |\n|---|--:|--:|--:|")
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
