"""The user's answers to what reading a data set would otherwise guess."""

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from mmswin.errors import ArgumentError


class Layout(str, Enum):
    COCO = "coco"
    MASKS = "masks"
    FOLDERS = "folders"


class SplitBy(str, Enum):
    RANDOM = "random"
    ORDER = "order"


class WrongSizes(str, Enum):
    RESCALE = "rescale"
    IGNORE = "ignore"


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name, as it was typed. None leaves the guess alone."""

    annotations: list[str] | None = None
    image_dir: str | None = None
    mask_dir: str | None = None
    mask_suffix: str | None = None
    classes: str | None = None
    ignore: str | None = None
    bands: str | None = None
    wrong_sizes: str | None = None
    val_fraction: float | None = None
    split_by: str | None = None
    split_seed: int | None = None

    def __post_init__(self) -> None:
        if self.val_fraction is not None and not 0 <= self.val_fraction < 1:
            raise ArgumentError(
                f"--val-fraction must be at least 0 and below 1; got {self.val_fraction:g}."
            )
        self.band_numbers()

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def asks_for_split(self) -> bool:
        return not self.given().keys().isdisjoint(("val_fraction", "split_by", "split_seed"))

    def band_numbers(self) -> list[int] | None:
        if self.bands is None:
            return None
        parts = [part.strip() for part in self.bands.split(",")]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise ArgumentError(f"--bands takes numbers from 1, such as 4,3,2; got {self.bands!r}.")
        return [int(part) for part in parts]
