"""Reading a mask file, and turning its values into labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmswin.data.images import Header, UnreadableError, read_header, read_pixels, reading, upright
from mmswin.errors import DataError
from mmswin.wording import listed, shown

IGNORED_LABEL = 255
# A grey level or palette index, or a colour as "#rrggbb".
Value = int | str
_GREY = 0x010101


class Mask(NamedTuple):
    codes: np.ndarray  # [height, width]: numbers, or colours packed as 0xRRGGBB
    is_colour: bool
    palette: np.ndarray | None  # the packed colour of each index


def read_mask(path: str | Path, header: Header | None = None) -> Mask:
    header = header or read_header(path)
    if header.decoder == "pillow" and header.bands == 3:
        with reading(path), Image.open(path) as image:
            if image.mode == "P":
                return _indexed(upright(np.array(image), header.orientation), image.getpalette())
    pixels = read_pixels(path, header)
    values = pixels[..., : header.bands]
    if header.has_alpha and not pixels[..., -1].all():
        values = np.where(pixels[..., -1:] > 0, values, 0)
        values = values if values.any() else pixels[..., -1:]  # black paint on a clear sheet
    if values.shape[2] == 1 or (values[..., 1:] == values[..., :1]).all():
        if values.dtype.kind == "f" and not np.array_equal(values, values.round()):
            raise UnreadableError(path, "a mask needs whole numbers, and it has fractions or NaN")
        return Mask(values[..., 0].astype(np.int32), False, None)
    if header.bands != 3 or header.is_deep:
        raise UnreadableError(path, "a mask needs one band, or three of 8 bits")
    return Mask(_packed(values), True, None)


def _indexed(indices: np.ndarray, entries: list[int] | None) -> Mask:
    palette = np.zeros(256, np.int32)
    palette[: len(entries or ()) // 3] = _packed(np.array(entries or (), np.uint8).reshape(-1, 3))
    used = palette[np.bincount(indices.ravel(), minlength=256) > 0]
    if not (palette % _GREY).any() and len(set(used)) == len(used):  # a grey file, kept small
        return Mask(palette[indices] // _GREY, False, None)
    return Mask(indices.astype(np.int32), False, palette)


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def as_colours(mask: Mask) -> np.ndarray:
    if mask.is_colour:
        return mask.codes
    return mask.codes * _GREY if mask.palette is None else mask.palette[mask.codes]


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
    return distinct, which, np.diff(np.r_[starts, flat.size])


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
        codes = as_colours(mask) if self.by_colour else mask.codes
        distinct, which, lengths = runs_in(codes)
        return np.repeat(self.labels_of(distinct, path)[which], lengths).reshape(codes.shape)
