"""The gaps of an image: its pixels without data, such as the corners around a turned scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NO_DATA = -9999  # elevation and satellite products mark their gaps with this, or lower
_NEARLY_LARGEST = 3.39e38  # the largest float32 is often stated with too few digits
_LEAST_DATA = 0.1  # of an object's box


class Marks(NamedTuple):
    """The ways in which a file may mark gaps. With none of them, it need not be searched."""

    values: tuple[float, ...] = ()  # one for all bands, or a colour
    indices: tuple[int, ...] = ()  # of its palette
    is_signed: bool = False  # so that it may hold NaN or NO_DATA
    ends_in_alpha: bool = False
    has_mask: bool = False  # a mask band, inside it or in NAME.tif.msk


def has_data(pixels: np.ndarray) -> np.ndarray:
    return np.isfinite(pixels) & (pixels > np.float32(NO_DATA))


def find_gaps(
    pixels: np.ndarray, marks: Marks, bands: Sequence[int], masked: np.ndarray | None = None
) -> np.ndarray | None:
    """Where these bands, counted from 0, have no data; None if they have it everywhere.

    As in GDAL, a pixel has data if any band has, so a shadow's zero in one band is no gap. Alpha
    that is asked for as a band is data: many files call their infrared so.
    """
    gaps = masked
    if marks.values or marks.is_signed:
        lacking = np.ones(pixels.shape[:2], bool)
        for band in set(bands):
            lacking &= lacks_data(pixels, marks, band)
            if not lacking.any():
                break
        gaps = lacking if gaps is None else gaps | lacking
    if marks.ends_in_alpha and pixels.shape[2] - 1 not in bands:
        clear = pixels[..., -1] == 0
        gaps = clear if gaps is None else gaps | clear
    return gaps if gaps is not None and gaps.any() else None


def lacks_data(pixels: np.ndarray, marks: Marks, band: int) -> np.ndarray:
    plane = pixels[..., band]
    lacking = ~has_data(plane) if marks.is_signed else np.zeros(plane.shape, bool)
    if marks.values:
        value = marks.values[band % len(marks.values)]
        if value > _NEARLY_LARGEST and plane.dtype.kind == "f":
            return lacking | (plane > _NEARLY_LARGEST)
        lacking |= plane == (int(value) if value == int(value) else value)  # which is quicker
    return lacking


def lies_in_gaps(box: Sequence[float], gaps: np.ndarray) -> bool:
    """Whether next to nothing is to be seen in a box of left, top, right and bottom."""
    left, top = (max(int(value), 0) for value in box[:2])
    right, bottom = (max(int(np.ceil(value)), 0) for value in box[2:])
    inside = gaps[top : max(bottom, top + 1), left : max(right, left + 1)]
    return int(np.count_nonzero(inside)) > (1 - _LEAST_DATA) * inside.size
