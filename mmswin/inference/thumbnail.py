"""An image of any size, bands and bit depth, as an RGB picture of bounded size."""

import itertools
import math
from collections.abc import Callable

import cv2
import numpy as np

from mmswin.inference.grid import Size, Window

_BLOCK_SIDE = 512  # a file in compressed rows holds this many of them at once


def picture_size(size: Size, shortest: int, longest: int) -> Size:
    """The size with a longer side in this range. A small image grows by a whole factor."""
    zoom = min(math.ceil(shortest / max(size)), longest / max(size))
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


def centres(count: int, length: int) -> np.ndarray:
    """The image's row or column under each of a picture's ``count``."""
    return (2 * np.arange(count, dtype=np.int64) + 1) * length // (2 * count)


def thumbnail(read: Callable[[Window], np.ndarray], part: Window, size: Size) -> np.ndarray:
    """A part of an image at this size, read a block at a time."""
    picture = None
    for (top, bottom, rows), (left, right, columns) in itertools.product(
        _blocks(part.top, part.bottom, size[0]), _blocks(part.left, part.right, size[1])
    ):
        block = _shown_bands(read(Window(left, top, right, bottom)))
        if picture is None:
            picture = np.empty((*size, 3), block.dtype)
        target = picture[rows, columns]
        method = cv2.INTER_AREA if size[0] < part.size[0] else cv2.INTER_NEAREST_EXACT
        target[:] = np.atleast_3d(cv2.resize(block, target.shape[1::-1], interpolation=method))
    assert picture is not None
    return picture if picture.dtype == np.uint8 else _stretched(picture)


def _blocks(start: int, stop: int, count: int) -> list[tuple[int, int, slice]]:
    """Along one axis: each block's pixels in the image, and its place in the picture."""
    length = stop - start
    parts = min(math.ceil(length / _BLOCK_SIDE), count)
    places = itertools.pairwise(index * count // parts for index in range(parts + 1))
    return [
        (start + a * length // count, start + b * length // count, slice(a, b)) for a, b in places
    ]


def _shown_bands(pixels: np.ndarray) -> np.ndarray:
    """Three channels, which readers give as BGR; else the first three, or the first as grey."""
    pixels = np.atleast_3d(pixels)
    count = pixels.shape[2]
    bands = pixels[..., : 3 if count >= 3 else 1]
    if bands.dtype not in (np.uint8, np.uint16):
        bands = np.nan_to_num(bands.astype(np.float32), posinf=0, neginf=0)
    bands = np.ascontiguousarray(bands)
    return cv2.cvtColor(bands, cv2.COLOR_BGR2RGB) if count == 3 else bands


def _stretched(picture: np.ndarray) -> np.ndarray:
    """To 8 bits, between the darkest and the brightest hundredth of the values."""
    step = math.ceil(max(picture.shape) / 512)
    low, high = np.percentile(picture[::step, ::step], (1, 99))
    if low == high:
        low, high = picture.min(), picture.max()
    stretched = np.empty(picture.shape, np.uint8)
    for source, target in zip(picture, stretched, strict=True):
        target[:] = np.interp(source, (low, high), (0.5, 255.5))
    return stretched
