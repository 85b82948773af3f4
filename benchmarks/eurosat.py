"""For the ViT's study: EuroSAT in memory, its fixed split, and training."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.errors import DataError

TRAIN_SHARE, VALIDATION_SHARE = 0.7, 0.1
_TURNS = Group.named("D4").elements


class Samples(NamedTuple):
    images: Tensor
    labels: Tensor


class EuroSAT:
    """Each class is shuffled once, and cut into training, validation and test images."""

    def __init__(self, folder: Path) -> None:
        classes = sorted({file.parent for file in folder.rglob("[!.]*.jpg")})
        if len(classes) < 2:
            raise DataError(f"{folder} must hold one folder of .jpg images for each class.")
        order = np.random.RandomState(0)  # whose numbers no version of NumPy changes
        self._by_class = []
        for each in classes:
            files = sorted(each.glob("[!.]*.jpg"))
            pixels = np.array([Image.open(files[i]) for i in order.permutation(len(files))])
            self._by_class.append(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        self.classes = len(classes)
        self.size = sum(map(len, self._by_class))

    def splits(self, percent: int) -> tuple[Samples, Samples, Samples]:
        """Training, validation and test samples. A smaller training set is part of a larger one."""
        test_start = TRAIN_SHARE + VALIDATION_SHARE
        spans = [(0, TRAIN_SHARE * percent / 100), (TRAIN_SHARE, test_start), (test_start, 1)]
        splits = [self._between(*span) for span in spans]
        std, mean = torch.std_mean(splits[0].images, dim=(0, 2, 3), keepdim=True)
        train, validation, test = (Samples(x.sub_(mean).div_(std), y) for x, y in splits)
        return train, validation, test

    def _between(self, start: float, stop: float) -> Samples:
        parts = [
            each[round(start * len(each)) : round(stop * len(each))] for each in self._by_class
        ]
        labels = [torch.full((len(part),), label) for label, part in enumerate(parts)]
        return Samples(torch.cat(parts).float(), torch.cat(labels))


def random_turns(images: Tensor) -> Tensor:
    """One of the eight flips and quarter turns for each image."""
    draws = torch.randint(len(_TURNS), (len(images),)).tolist()
    return torch.stack([turn_image(_TURNS[i], x) for i, x in zip(draws, images, strict=True)])


def train(
    model: nn.Module,
    samples: Samples,
    *,
    epochs: int,
    batch_size: int,
    lr: float,
    weight_decay: float,
    undecayed: set[str],
    augment: Callable[[Tensor], Tensor] | None,
) -> None:
    """AdamW, with a linear warm-up over a tenth of the steps and a cosine decay."""
    named = dict(model.named_parameters())
    groups = [
        {"params": [p for n, p in named.items() if (n in undecayed) == free], "weight_decay": decay}
        for free, decay in ((False, weight_decay), (True, 0.0))
    ]
    optimiser = torch.optim.AdamW(groups, lr=lr, foreach=True)
    batches = math.ceil(len(samples.labels) / batch_size)
    steps = epochs * batches
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda i: min(10 * (i + 1) / steps, (1 + math.cos(math.pi * i / steps)) / 2)
    )
    model.train()
    for _ in range(epochs):
        for batch in torch.randperm(len(samples.labels)).tensor_split(batches):
            images, targets = samples.images[batch], samples.labels[batch]
            images = augment(images) if augment else images
            optimiser.zero_grad()
            F.cross_entropy(model(images), targets).backward()
            optimiser.step()
            schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, samples: Samples) -> float:
    """Top-1, in percent."""
    model.eval()
    guesses = torch.cat([model(images).argmax(1) for images in samples.images.split(50)])
    return 100 * float((guesses == samples.labels).double().mean())
