"""The user's answers to what adapting a config would otherwise decide."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from mmswin.data.options import as_list, flag, plain_choice, plain_number
from mmswin.errors import ArgumentError


class Augment(str, Enum):
    TURNS = "turns"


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


_CHOICES: dict[str, type[Enum]] = {"augment": Augment, "norm": Norm, "normalize": Normalize}
_LEAST = {
    "batch_size": 1,
    "epochs": 1,
    "steps": 1,
    "warmup": 0,
    "freeze": 0,
    "crop": 32,
    "head_width": 8,
}


@dataclass(frozen=True)
class AdaptOptions:
    """Each field is the flag of the same name, as text or a Python value. None leaves it open."""

    weights: str | None = None
    freeze: int | None = None
    crop: int | None = None
    head_width: int | None = None
    batch_size: int | None = None
    epochs: int | None = None
    steps: int | None = None
    lr: float | None = None
    warmup: int | None = None
    zoom: float | None = None
    augment: str | None = None
    norm: str | None = None
    boxes_only: bool | None = None
    keep_empty: bool | None = None
    normalize: str | None = None
    value_range: str | Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, _plain(name, value))
        if self.epochs and self.steps:
            raise ArgumentError("Give --epochs or --steps, not both.")
        self.range_ends()

    def range_ends(self) -> tuple[float, float] | None:
        if self.value_range is None:
            return None
        try:
            low, high = map(float, str(self.value_range).split(","))
            if -math.inf < low < high < math.inf:
                return low, high
        except ValueError:
            pass
        raise ArgumentError(
            f"--value-range takes two rising numbers, such as 0,4095; got {self.value_range!r}."
        )


def _plain(name: str, value: Any) -> Any:
    if name in _CHOICES:
        return plain_choice(name, value, _CHOICES[name])
    if name == "weights":
        if not isinstance(value, str | os.PathLike) or not os.fspath(value):
            raise ArgumentError(f"--weights takes a path, a name, a URL or 'none'; got {value!r}.")
        return os.fspath(value)
    if name == "value_range":
        return ",".join(map(str, as_list(value)))
    if name in ("boxes_only", "keep_empty"):
        if value not in (True, False):
            raise ArgumentError(f"{flag(name)} is True or False; got {value!r}.")
        return bool(value)
    number = plain_number(name, value, is_whole=name in _LEAST)
    if name in _LEAST and number < _LEAST[name]:
        raise ArgumentError(f"{flag(name)} must be at least {_LEAST[name]}; got {number}.")
    if name not in _LEAST and not 0 < number < math.inf:
        raise ArgumentError(f"{flag(name)} must be above 0; got {number:g}.")
    return number
