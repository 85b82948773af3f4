"""Precision and recall at each threshold, from counts whose size does not depend on the data."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

STEPS = 1000
THRESHOLDS = np.arange(STEPS) / STEPS


def ratio(part: np.ndarray, whole: np.ndarray | int) -> np.ndarray:
    """NaN where the whole is 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.divide(part, whole)


class Curve(NamedTuple):
    """For each of ``THRESHOLDS``, how many right and wrong predictions score above it."""

    right: np.ndarray
    wrong: np.ndarray
    total: int  # of what there was to find

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.right, self.right + self.wrong)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.right, self.total)

    @property
    def f1(self) -> np.ndarray:
        return np.nan_to_num(ratio(2 * self.right, self.right + self.wrong + self.total))

    @property
    def best(self) -> int | None:
        """The step with the best F1. Of equals, the middle one leaves the most room either way."""
        f1 = self.f1
        equals = np.flatnonzero(f1 == f1.max())
        return int(equals[len(equals) // 2]) if f1.max() > 0 else None

    @property
    def average_precision(self) -> float:
        """Without interpolation, as in scikit-learn."""
        return float(np.nansum(-np.diff(self.recall, append=0) * self.precision))

    def turning_points(self) -> np.ndarray:
        """The steps beyond which something is lost, which alone shape the curve."""
        return np.flatnonzero(np.diff(self.right + self.wrong, append=0))


class ScoreCounts:
    """For each class, a histogram of the scores of its wrong and of its right predictions."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros((classes, 2, STEPS), np.int64)

    def add(self, labels: np.ndarray, scores: np.ndarray, is_right: np.ndarray) -> None:
        steps = np.ceil(scores.astype(np.float64) * STEPS).astype(int).clip(1, STEPS) - 1
        np.add.at(self.counts, (labels, is_right.astype(int), steps), 1)

    def add_pixels(self, probabilities: Tensor, truth: Tensor) -> None:
        """``[classes, pixels]`` and ``[pixels]``. They are counted on their own device."""
        steps = (probabilities * STEPS).ceil_().int().clamp_(1, STEPS) - 1
        labels = torch.arange(len(steps), dtype=torch.int32, device=steps.device)[:, None]
        places = steps + (2 * labels + (labels == truth)) * STEPS
        found = torch.bincount(places.flatten(), minlength=self.counts.size)
        self.counts += found.cpu().numpy().reshape(self.counts.shape)

    def curve(self, labels: int | slice, total: int) -> Curve:
        counts = self.counts[labels].reshape(-1, 2, STEPS).sum(0)
        wrong, right = counts[:, ::-1].cumsum(1)[:, ::-1]
        return Curve(right, wrong, total)
