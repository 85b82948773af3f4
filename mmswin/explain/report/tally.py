"""What each task's part of a report has in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mmswin.explain.report.assessment import Assessment, Confusion
from mmswin.explain.report.curves import ScoreCounts

WORST = 12  # images are drawn
Info = Mapping[str, Any]  # the data set's entry for an image


class Tally(ABC):
    """What one process has seen of a test. An image is known by its place in the data set."""

    def __init__(self, classes: Sequence[str], colours: np.ndarray) -> None:
        self.classes, self.colours = classes, colours
        self.confusion: Confusion = Counter()
        self.scores = ScoreCounts(len(classes))
        self.images: dict[int, Any] = {}  # a few numbers for each

    @abstractmethod
    def add(self, index: int, info: Info, sample: Any) -> None:
        """``sample`` is the model's output."""

    def merge(self, other: Any) -> None:
        """Take in another process's tally."""
        self.confusion += other.confusion
        self.scores.counts += other.scores.counts
        self.images |= other.images

    @abstractmethod
    def assess(self) -> Assessment: ...

    @abstractmethod
    def draw(self, index: int, read: Callable[[], np.ndarray]) -> tuple[Image.Image, str] | None:
        """One of the worst images and a caption, unless nothing is wrong with it."""
