"""Time the equivariant Swin against mmswin's ordinary Swin-T, at 512x512.

python benchmarks/swin_speed.py
"""

import torch
from speedups import HEADER, row

from mmswin.backbones import SwinTransformer
from mmswin.equivariant.swin import EquivariantSwin


def main() -> None:
    print(f"float32, {torch.get_num_threads()} threads, torch {torch.__version__}\n\n{HEADER}")
    ordinary, image = SwinTransformer(arch="tiny"), torch.randn(1, 3, 512, 512)
    for group in ("D1", "C4", "D4"):
        print(row(group, ordinary, EquivariantSwin(group, "tiny"), image), flush=True)
    peer, ours = (
        kind(arch="tiny", attn_backend="sdpa") for kind in (SwinTransformer, EquivariantSwin)
    )
    print(row("D4, both without the CPU kernels", peer, ours, image))


if __name__ == "__main__":
    main()
