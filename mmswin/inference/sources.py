"""The images that a caller names: files, folders, videos, PIL images and arrays."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmswin.data.files import IMAGE_SUFFIXES, list_files
from mmswin.data.images import UNSUPPORTED_SUFFIXES
from mmswin.errors import ArgumentError
from mmswin.inference.video import VIDEO_SUFFIXES, Video
from mmswin.wording import shown

AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray
LABELS = ".labels.png"


class Origin(NamedTuple):
    """Where an image is from, and the ``name`` that its results get under an output folder."""

    name: str
    path: Path | None = None
    frame: int | None = None  # counted from 0
    time: float | None = None  # in seconds

    def __str__(self) -> str:
        frame = "" if self.frame is None else f"frame {self.frame} of "
        return frame + (shown(self.path) if self.path else "the image")


class Input(NamedTuple):
    origin: Origin
    pixels: Image.Image | np.ndarray | None = None  # None: they are in the origin's file

    @property
    def is_video(self) -> bool:
        return self.pixels is None and str(self.origin.path).lower().endswith(VIDEO_SUFFIXES)


def one_image(image: AnyImage, name: str = "image", must_exist: bool = True) -> Input:
    if isinstance(image, Image.Image | np.ndarray):
        return Input(Origin(name), image)
    if not isinstance(image, str | os.PathLike):
        raise ArgumentError(
            f"An image is a path, a PIL image or an RGB NumPy array; got a {type(image).__name__}. "
            "stream() takes several."
        )
    path = Path(image).expanduser()
    if must_exist and not os.path.exists(path):
        hint = " Download it first." * ("://" in os.fspath(image))
        raise ArgumentError(f"The image or folder {shown(image)} does not exist.{hint}")
    return Input(Origin(path.stem, path))


def inputs_in(sources: AnyImage | Iterable[AnyImage]) -> Iterator[Input]:
    """Each image and video, as it is needed. A folder's sub-folders stay in the names."""
    is_single = _is_single(sources)
    several: Any = [sources] if is_single else sources
    for index, source in enumerate(several):
        found = one_image(
            source, f"image-{index}", must_exist=is_single
        )  # else one bad file of many
        path = found.origin.path
        yield from _in_folder(path) if path and path.is_dir() else [found]


def frames_of(video: Video, name: str) -> Iterator[Input]:
    for frame, (time, pixels) in enumerate(video):
        yield Input(Origin(f"{name}-{frame:06}", video.path, frame, time), pixels)


def _is_single(sources: object) -> bool:
    is_several = isinstance(sources, Iterable) and not hasattr(sources, "shape")
    return isinstance(sources, str) or not is_several


def _in_folder(folder: Path) -> list[Input]:
    """A format that cannot be read is listed too, so that it is reported."""
    listing = list_files(folder)
    masks = {os.path.splitext(name)[0] + LABELS for name in listing.images}
    names = [name for name in listing.images if name not in masks]
    others = (*VIDEO_SUFFIXES, *UNSUPPORTED_SUFFIXES)
    names += [name for name in listing.others if name.lower().endswith(others)]
    if not names:
        suffixes = ", ".join((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES))
        raise ArgumentError(f"The folder {shown(folder)} has no {suffixes} file.")
    return [Input(Origin(os.path.splitext(name)[0], folder / name)) for name in names]
