"""Reading a mask file, and turning its values into labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmswin.data.images import Header, UnreadableError, read_header, read_pixels, reading, upright
from mmswin.data.no_data import NO_DATA, has_data
from mmswin.errors import DataError
from mmswin.wording import listed, shown

IGNORED_LABEL = 255
# A grey level or palette index, or a colour as "#rrggbb".
Value = int | str
_GREY = 0x010101
_STRIP_PIXELS = 2**22


class Mask(NamedTuple):
    codes: np.ndarray  # [height, width]: numbers in their own type, or colours packed as 0xRRGGBB
    is_colour: bool
    palette: np.ndarray | None  # the packed colour of each index


def strips(pixels: np.ndarray) -> Iterator[slice]:
    """Rows a few million pixels at a time, so that working on a huge mask takes little memory."""
    step = max(1, _STRIP_PIXELS // pixels.shape[1])
    return (slice(top, top + step) for top in range(0, len(pixels), step))


def read_mask(path: str | Path, header: Header | None = None) -> Mask:
    header = header or read_header(path)
    if header.decoder == "pillow" and header.bands == 3:
        with reading(path), Image.open(path) as image:
            if image.mode == "P":
                return _indexed(image, header.orientation)
    pixels = read_pixels(path, header)
    values = pixels[..., : header.bands]
    if header.has_alpha and not pixels[..., -1].all():
        for rows in strips(values):
            values[rows] *= pixels[rows, :, -1:] > 0
        values = values if values.any() else pixels[..., -1:]  # black paint on a clear sheet
    if values.dtype.kind == "f":
        values = np.where(has_data(values), values, NO_DATA)
    parts = [values[rows] for rows in strips(values)]
    if all((part[..., 1:] == part[..., :1]).all() for part in parts):
        if values.dtype.kind == "f" and any((part != part.round()).any() for part in parts):
            raise UnreadableError(path, "a mask needs whole numbers, and it has fractions")
        codes = values[..., 0]
        return Mask(codes if codes.dtype.kind in "iu" else codes.astype(np.int32), False, None)
    if header.bands != 3 or header.is_deep:
        raise UnreadableError(path, "a mask needs one band, or three of 8 bits")
    codes = np.empty(values.shape[:2], np.int32)
    for rows in strips(values):
        codes[rows] = _packed(values[rows])
    return Mask(codes, True, None)


def _indexed(image: Image.Image, orientation: int) -> Mask:
    entries = np.array(image.getpalette() or (), np.uint8).reshape(-1, 3)
    palette = np.zeros(256, np.int32)
    palette[: len(entries)] = _packed(entries)
    used = palette[np.array(image.histogram()[:256]) > 0]
    indices = np.array(image)
    if not (palette % _GREY).any() and len(set(used)) == len(used):  # a grey file, kept small
        greys = cv2.LUT(indices, (palette // _GREY).astype(np.uint8))
        return Mask(upright(greys, orientation), False, None)
    return Mask(upright(indices, orientation), False, palette)


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def as_colours(mask: Mask) -> np.ndarray:
    if mask.is_colour:
        return mask.codes
    return mask.codes.astype(np.int64) * _GREY if mask.palette is None else mask.palette[mask.codes]


def code_of(value: Value) -> int:
    return int(value[1:], 16) if isinstance(value, str) else value


def value_of(code: int, by_colour: bool) -> Value:
    return f"#{code:06x}" if by_colour else int(code)


def distances(codes: np.ndarray, others: Sequence[int], by_colour: bool) -> np.ndarray:
    """[codes, others]: the largest difference in any channel."""
    left, right = np.asarray(codes)[:, None, None], np.array(others)[None, :, None]
    if by_colour:
        left, right = (side >> np.array([16, 8, 0]) & 255 for side in (left, right))
    return np.abs(left - right).max(-1)


def runs_in(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct codes, and each run's index among them and length. Masks have few runs."""
    flat = codes.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    distinct, which = np.unique(flat[starts], return_inverse=True)
    return distinct.astype(np.int64), which, np.diff(np.r_[starts, flat.size])


class MaskCoding(NamedTuple):
    """``values[i]`` marks class i, or is None for a class that these masks never show."""

    values: Sequence[Value | None]
    ignored: Sequence[Value] = ()
    nearest: bool = False  # whether any other value counts as the nearest of these

    @property
    def by_colour(self) -> bool:
        return any(isinstance(value, str) for value in (*self.values, *self.ignored))

    def labels_of(self, codes: np.ndarray, path: str | Path) -> np.ndarray:
        """The label of each of a few distinct codes."""
        label_of = {code_of(v): label for label, v in enumerate(self.values) if v is not None}
        label_of |= dict.fromkeys(map(code_of, self.ignored), IGNORED_LABEL)
        if self.nearest:
            nearest = distances(codes, list(label_of), self.by_colour).argmin(1)
            return np.array(list(label_of.values()), np.uint8)[nearest]
        if unknown := [code for code in codes.tolist() if code not in label_of]:
            values = listed(value_of(code, self.by_colour) for code in unknown)
            raise DataError(
                f"{shown(path)} has the values {values}, which belong to no class. If the masks "
                "have changed, pass --data again."
            )
        return np.array([label_of[code] for code in codes.tolist()], np.uint8)

    def read(self, path: str | Path) -> np.ndarray:
        """A mask file as labels from 0, with 255 for the pixels to ignore."""
        mask = read_mask(path)
        labels = np.empty(mask.codes.shape, np.uint8)
        for rows in strips(labels):
            distinct, which, lengths = runs_in(mask.codes[rows])
            codes = as_colours(mask._replace(codes=distinct)) if self.by_colour else distinct
            found = np.repeat(self.labels_of(codes, path)[which], lengths)
            labels[rows] = found.reshape(labels[rows].shape)
        return labels

    def read_onto(self, shape: Sequence[int], path: str | Path, orientation: int) -> np.ndarray:
        """The labels, turned and resized to fit an image of this height and width."""
        labels = np.ascontiguousarray(upright(self.read(path), orientation))
        return cv2.resize(labels, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
