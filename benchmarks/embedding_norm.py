"""What the norm after the patch embedding does to a D4 Swin of six fields.

    python benchmarks/embedding_norm.py nwpu_vhr10

A two-stage model learns which pixels of NWPU's images belong to an object, in 500 steps on crops of
64 pixels at half size. It takes a few minutes. See docs/equivariant-swin.md.
"""

import argparse
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from symmetry_sets import NWPU, Sample
from torch import Tensor, nn

import mmswin

STARTS = ("As in an ordinary Swin", "Default", "`patch_norm=False`")
STEPS, BATCH, SIDE, MARGIN = 500, 4, 64, 16
MEAN, STD = torch.tensor([123.7, 116.3, 103.5])[:, None, None], 57.5


def around_objects(samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """Three crops of each image, with a margin, and their masks."""
    random, side, images, masks = np.random.default_rng(0), SIDE + 2 * MARGIN, [], []
    for sample in samples:
        image = Image.open(sample.file).convert("RGB").reduce(2)
        mask = Image.new("L", image.size)
        for outline in (outline for each in sample.label for outline in each["segmentation"]):
            ImageDraw.Draw(mask).polygon([value / 2 for value in outline], fill=1)
        for each in random.choice(sample.label, 3):
            centre = (np.array(each["bbox"][:2]) + np.array(each["bbox"][2:]) / 2) / 2
            corner = centre - side / 2 + random.integers(-MARGIN, MARGIN, 2)
            left, top = corner.clip(0, np.array(image.size) - side).astype(int)
            images.append(np.array(image.crop((left, top, left + side, top + side))))
            masks.append(np.array(mask.crop((left, top, left + side, top + side))))
    pixels = torch.tensor(np.array(images)).permute(0, 3, 1, 2)
    return (pixels - MEAN) / STD, torch.tensor(np.array(masks)).long()


class Network(nn.Module):
    def __init__(self, start: str) -> None:
        super().__init__()
        self.backbone = mmswin.EquivariantSwin(
            embed_dims=48,
            depths=(1, 1),
            num_heads=(1, 2),
            window_size=4,
            mlp_ratio=2,
            drop_path_rate=0.0,
            patch_norm=start != STARTS[2],
        )
        if start == STARTS[0]:
            embedding: Any = self.backbone.patch_embed
            embedding.projection.reset_parameters()
            embedding.norm.reset_parameters()
        self.laterals = nn.ModuleList(nn.Conv2d(n, 16, 1) for n in self.backbone.out_channels)
        self.head = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 2, 1))

    def forward(self, images: Tensor) -> Tensor:
        fine, coarse = (f(x) for f, x in zip(self.laterals, self.backbone(images), strict=True))
        logits = self.head(fine + F.interpolate(coarse, fine.shape[2:]))
        return F.interpolate(logits, images.shape[2:], mode="bilinear")


def colour_kept(network: Network, images: Tensor) -> float:
    """The share of the variance of a patch's mean colour that is linear in its token."""
    tokens = F.pad(network.backbone.patch_embed(images).flatten(0, 2), (0, 1), value=1.0).double()
    colours = F.avg_pool2d(images, 4).permute(0, 2, 3, 1).flatten(0, 2).double()
    fitted = tokens @ torch.linalg.lstsq(tokens, colours, driver="gelsd").solution
    return float(1 - (fitted - colours).square().mean() / colours.var(0).mean())


def train(network: Network, images: Tensor, masks: Tensor) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, foreach=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda i: min((i + 1) / 20, (1 + math.cos(math.pi * i / STEPS)) / 2)
    )
    for _ in range(STEPS):
        batch, (top, left) = torch.randint(len(images), (BATCH,)), torch.randint(2 * MARGIN, (2,))
        place = (batch, ..., slice(top, top + SIDE), slice(left, left + SIDE))
        optimiser.zero_grad()
        F.cross_entropy(network(images[place]), masks[place]).backward()
        optimiser.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nwpu", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    options = parser.parse_args()
    torch.set_num_threads(1)
    splits = NWPU(options.nwpu).splits
    training = around_objects(splits.train)
    images, masks = (x[..., MARGIN:-MARGIN, MARGIN:-MARGIN] for x in around_objects(splits.test))
    print("| Start | Colour kept | Test loss, by seed |\n|---|--:|--:|")
    for start in STARTS:
        kept, losses = [], []
        for seed in options.seeds:
            torch.manual_seed(seed)
            network = Network(start)
            with torch.no_grad():
                kept.append(colour_kept(network, images[::10]))
            torch.manual_seed(seed)  # the same batches for every start
            train(network, *training)
            with torch.no_grad():
                losses.append(f"{F.cross_entropy(network.eval()(images), masks):.3f}")
        print(f"| {start} | {statistics.mean(kept):.1%} | {', '.join(losses)} |", flush=True)


if __name__ == "__main__":
    main()
