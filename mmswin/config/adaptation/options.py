"""The user's answers to what adapting a config would otherwise decide."""

import math
from dataclasses import dataclass
from enum import Enum

from mmswin.errors import ArgumentError


class Norm(str, Enum):
    CONFIG = "config"
    GROUP = "group"


class Normalize(str, Enum):
    CONFIG = "config"
    DATA = "data"


class Split(str, Enum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    ALL = "all"


@dataclass(frozen=True)
class AdaptOptions:
    """Each field is the flag of the same name. None leaves the decision alone."""

    batch_size: int | None = None
    epochs: int | None = None
    steps: int | None = None
    lr: float | None = None
    warmup: int | None = None
    zoom: float | None = None
    norm: str | None = None
    boxes_only: bool | None = None
    keep_empty: bool | None = None
    normalize: str | None = None
    value_range: str | None = None

    def __post_init__(self) -> None:
        if self.epochs and self.steps:
            raise ArgumentError("Give --epochs or --steps, not both.")
        for flag, value in (("--lr", self.lr), ("--zoom", self.zoom)):
            if value is not None and not 0 < value < math.inf:
                raise ArgumentError(f"{flag} must be above 0; got {value:g}.")
        self.range_ends()

    def range_ends(self) -> tuple[float, float] | None:
        if self.value_range is None:
            return None
        try:
            low, high = map(float, self.value_range.split(","))
            if -math.inf < low < high < math.inf:
                return low, high
        except ValueError:
            pass
        raise ArgumentError(
            f"--value-range takes two rising numbers, such as 0,4095; got {self.value_range!r}."
        )
