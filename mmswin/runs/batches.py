"""Batches that depend only on the seed and the step, whichever process loads them."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_rank
from torch.utils.data import DataLoader

from mmswin.errors import DataError


def seed_generators(*key: int) -> None:
    """Seed Python, numpy and torch's CPU generator. Neighbouring keys give unrelated streams."""
    seeds = np.random.SeedSequence([part % 2**64 for part in key]).generate_state(3).tolist()
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(seeds[2])


class _Batch:
    """A batch's indices. Iterating seeds the process that loads it, and so the augmentation."""

    def __init__(self, indices: Sequence[Any], key: tuple[int, ...]) -> None:
        self._indices, self._key = indices, key

    def __iter__(self) -> Iterator[Any]:
        seed_generators(*self._key)
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SeededBatches:
    """Takes the place of a loader's batch sampler, and can start anywhere without loading."""

    def __init__(self, loader: DataLoader, seed: int, endless: bool) -> None:
        self._batches: Any = loader.batch_sampler
        self._seed, self._endless = seed, endless
        self._first_step = self._skipped = 0
        vars(loader)["batch_sampler"] = self  # hooks hold on to this loader, so it is not rebuilt

    def start_at(self, step: int, skipped: int) -> None:
        """The next pass leaves out its first ``skipped`` batches; the one after is for ``step``."""
        self._first_step, self._skipped = step, skipped

    def __iter__(self) -> Iterator[_Batch]:
        batches = self._passes() if self._endless else self._batches
        remaining = itertools.islice(batches, self._skipped, None)
        for step, indices in enumerate(remaining, self._first_step):
            yield _Batch(indices, (self._seed, step, 1 + get_rank()))

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def _passes(self) -> Iterable[Sequence[Any]]:
        for number in itertools.count():
            if hasattr(getattr(self._batches, "sampler", None), "set_epoch"):
                self._batches.sampler.set_epoch(number)
            batch = None
            for batch in self._batches:
                yield batch
            if batch is None:
                raise DataError(
                    "The training data does not fill one batch. Lower train_dataloader.batch_size."
                )
