"""The user's answers to what a data set's files leave open."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError, require_choice

SPLITS = ("train", "val", "test")
UNSPLIT = ""
_Path = str | os.PathLike[str]
# One path, several, or one for each split. "val=DIR" gives a split in text.
Paths = _Path | Sequence[_Path] | Mapping[str, _Path]


class Task(Enum):
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    CLASSIFICATION = "classification"


class Layout(str, Enum):
    COCO = "coco"
    YOLO = "yolo"
    VOC = "voc"
    LABELME = "labelme"
    DOTA = "dota"
    INSTANCES = "instances"
    MASKS = "masks"
    FOLDERS = "folders"
    CSV = "csv"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    @property
    def task(self) -> Task:
        """What its labels teach as they are."""
        if self in (Layout.FOLDERS, Layout.CSV):
            return Task.CLASSIFICATION
        return Task.SEGMENTATION if self == Layout.MASKS else Task.DETECTION


_DESCRIPTIONS = {
    Layout.COCO: "COCO JSON",
    Layout.YOLO: "YOLO text",
    Layout.VOC: "VOC XML",
    Layout.LABELME: "LabelMe JSON",
    Layout.DOTA: "DOTA text",
    Layout.INSTANCES: "instance masks",
    Layout.MASKS: "images with masks",
    Layout.FOLDERS: "a folder of images for each class",
    Layout.CSV: "a one-hot CSV",
}


class SplitBy(str, Enum):
    RANDOM = "random"
    ORDER = "order"


class WrongSizes(str, Enum):
    RESCALE = "rescale"
    IGNORE = "ignore"


class DrawnOn(str, Enum):
    UPRIGHT = "upright"
    STORED = "stored"


class Crowds(str, Enum):
    IGNORE = "ignore"
    TRAIN = "train"


# Flags of ``train`` that also serve the data that a config names itself.
_ANY_DATA = ("weights", "freeze", "crop", "augment", "head_width", "steps", "epochs")
PATH_FLAGS = ("annotations", "image_dir", "mask_dir", "label_dir")
_CHOICES: dict[str, type[Enum]] = {
    "layout": Layout,
    "wrong_sizes": WrongSizes,
    "drawn_on": DrawnOn,
    "crowds": Crowds,
    "split_by": SplitBy,
}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name, as text or as a Python value. None leaves it open.

    Values are made plain on arrival, because a generated config records them.
    """

    layout: str | None = None
    annotations: Paths | None = None
    image_dir: Paths | None = None
    mask_dir: Paths | None = None
    label_dir: Paths | None = None
    mask_suffix: str | None = None
    classes: _Path | Sequence[str] | Mapping[Any, str] | None = None
    ignore: int | str | Sequence[Any] | None = None
    bands: int | str | Sequence[int] | None = None
    wrong_sizes: str | None = None
    drawn_on: str | None = None
    crowds: str | None = None
    val_fraction: float | None = None
    split_by: str | None = None
    split_seed: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, _plain(name, value))
        if self.val_fraction is not None and not 0 <= self.val_fraction < 1:
            raise ArgumentError(
                f"--val-fraction must be at least 0 and below 1; got {self.val_fraction:g}."
            )
        self.band_numbers()

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def asks_for_split(self) -> bool:
        return not self.given().keys().isdisjoint(("val_fraction", "split_by", "split_seed"))

    def paths(self, name: str) -> list[tuple[str, str]]:
        """The split, if one is given, and the path of each of a flag's values."""
        parts = ((text, *text.partition("=")) for text in getattr(self, name) or ())
        return [
            (split, path) if split in SPLITS and path else (UNSPLIT, text)
            for text, split, _, path in parts
        ]

    def band_numbers(self) -> list[int] | None:
        if self.bands is None:
            return None
        parts = [part.strip() for part in str(self.bands).split(",")]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise ArgumentError(f"--bands takes numbers from 1, such as 4,3,2; got {self.bands!r}.")
        return [int(part) for part in parts]


def data_folder(data: _Path | None, keywords: dict[str, Any]) -> Path | None:
    """The folder that ``--data`` names, given the keywords that apply only to one.

    A YOLO YAML stands for its folder, as in Ultralytics, and is added to them as ``annotations``.
    """
    if data is None:
        for name in (
            n for n, value in keywords.items() if value is not None and n not in _ANY_DATA
        ):
            given = (
                "--with-masks" if (name, keywords[name]) == ("boxes_only", False) else flag(name)
            )
            raise ArgumentError(
                f"{given} applies to --data DIR. Without that, change the config by --cfg-options."
            )
        return None
    path = Path(data).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        keywords["annotations"] = keywords.get("annotations") or path.name
        return path.parent
    return path


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def plain_choice(name: str, value: object, choices: type[Enum]) -> str:
    value = getattr(value, "value", value)
    require_choice(name, value, [choice.value for choice in choices])
    return str(value)


def plain_number(name: str, value: Any, is_whole: bool) -> Any:
    kind: type = Integral if is_whole else Real
    if type(value) is bool or not issubclass(type(value), kind):
        raise ArgumentError(f"{flag(name)} takes a {'whole ' * is_whole}number; got {value!r}.")
    return int(value) if is_whole else float(value)


def as_list(value: Any) -> list[Any]:
    """A lone value as a list of one."""
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else [value]


def _plain(name: str, value: Any) -> Any:
    if name in _CHOICES:
        return plain_choice(name, value, _CHOICES[name])
    if name in ("val_fraction", "split_seed"):
        return plain_number(name, value, is_whole=name == "split_seed")
    if name in PATH_FLAGS:
        if not isinstance(value, Mapping):
            return [str(path) for path in as_list(value)] or None
        for split in value:
            require_choice(f"A split of {name}", split, SPLITS)
        return [f"{split}={path}" for split in value for path in as_list(value[split])] or None
    if name in ("ignore", "bands"):
        return ",".join(map(_mask_value, as_list(value))) or "none"
    if name == "classes" and isinstance(value, Mapping):
        return {_mask_value(key): str(text) for key, text in value.items()}
    if name == "classes" and not isinstance(value, str | os.PathLike):
        return [str(text) for text in as_list(value)]
    return str(value)


def _mask_value(value: Any) -> str:
    is_colour = isinstance(value, tuple | list) and all(part in range(256) for part in value)
    return f"#{bytes(map(int, value)).hex()}" if is_colour else str(value)
