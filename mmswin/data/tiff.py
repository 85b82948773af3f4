"""The TIFFs that Pillow cannot hold: many bands, 16-bit colour, or a band on each page."""

import itertools
import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mmswin.data import no_data
from mmswin.data.no_data import Marks
from mmswin.errors import SetupError
from mmswin.wording import shown

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS, _COMPRESSION, _ORIENTATION, _SAMPLES, _PLANES, _FORMAT = 258, 259, 274, 277, 284, 339
_STRIPS, _TILES = (273, 279), (324, 325)  # each: where the pieces start, and their lengths
_ALPHA, _DEFLATE = (1, 2), (8, 32946)
_MOST_OVERVIEWS = 32
NO_DATA = 42113  # GDAL's tag, with the value as text
_STATED_NO_DATA = re.compile(rb"<NoDataValue[^>]*>([^<]+)<")
_PLACEMENTS = (33922, 34264, 50844)  # GeoTIFF's tie points and transformation, and RPCs

# tifffile would complain of the usual -3.4e38 at each read. The tag is parsed here.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def is_plain(image: Any, file_size: int) -> bool:
    """Whether Pillow gives all of an open TIFF's values as they are."""
    tags = image.tag_v2
    starts, lengths = (tags.get(tag, ()) for tag in (_STRIPS if _STRIPS[0] in tags else _TILES))
    _require_whole(starts, lengths, file_size)
    samples, bits = tags.get(_SAMPLES, 1), max(tags.get(_BITS, (1,)))
    is_unsigned = set(tags.get(_FORMAT, (1,))) == {1}
    if samples == 1:
        is_exact = bits <= 16 if is_unsigned else image.mode == "F"
        # Pillow's own decoder, which takes uncompressed files, misreads a deep plane.
        is_exact &= bits <= 8 or tags.get(_PLANES, 1) == 1 or tags.get(_COMPRESSION, 1) != 1
    else:
        is_whole = samples == len(image.getbands()) and image.mode != "RGBX"
        is_exact = is_whole and bits == 8 and is_unsigned and tags.get(_PLANES, 1) == 1
    is_exact &= all(lengths)  # a sparse file leaves out its empty tiles
    return is_exact and not image.is_animated and tags.get(_ORIENTATION, 1) == 1


def _require_whole(starts: Any, lengths: Any, file_size: int) -> None:
    if any(start + length > file_size for start, length in zip(starts, lengths, strict=False)):
        raise ValueError("the file is truncated")


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[Any, int | None]]:
    """The file's main image, and which of its axes counts the bands."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise ValueError("it has no image")
        series = file.series[0]
        if series.keyframe.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise SetupError(
                f"{shown(path)} is compressed in a way that needs `pip install imagecodecs`."
            )
        shape = [size for size in series.shape if size > 1]
        axes = [axis for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
        if len(shape) not in (2, 3):
            raise ValueError(f"its shape {series.shape} is no picture's")
        # An array that was saved without saying which axis is which has its bands on the shortest.
        named = [index for index, axis in enumerate(axes) if axis in "SC"]
        yield series, None if len(shape) == 2 else (named or [int(np.argmin(shape))])[0]


def describe(path: str | Path) -> tuple[tuple[int, int, int, bool, bool, int], Marks]:
    """The stored width and height, bands, whether it has alpha and is deep, and its orientation."""
    with _opened(path) as (series, band_axis):
        page, last = series.keyframe, series.pages[-1]
        if last is None:
            raise ValueError("the file is truncated")
        _require_whole(last.dataoffsets, last.databytecounts, os.path.getsize(path))
        shape = [size for size in series.shape if size > 1]
        bands = 1 if band_axis is None else shape.pop(band_axis)
        has_alpha = bands in (2, 4) and any(kind in _ALPHA for kind in page.extrasamples)
        is_deep = series.dtype not in (np.uint8, np.bool_)
        orientation = int(page.tags.valueof(_ORIENTATION, 1))
        orientation = orientation if orientation in range(1, 9) else 1
        marks = Marks(
            is_signed=series.dtype.kind in "if",
            ends_in_alpha=has_alpha or (bands > 4 and (0, *page.extrasamples)[-1] in _ALPHA),
            has_mask=_mask_page(series.parent) is not None,
        )
        marks = with_no_data(marks, path, page.tags.valueof(NO_DATA))
        return (shape[1], shape[0], bands - has_alpha, has_alpha, is_deep, orientation), marks


def with_no_data(marks: Marks, path: str | Path, stated: str | bytes | None) -> Marks:
    """Add the value that its tag has ``stated``, and what GDAL keeps in files beside it."""
    if os.path.isfile(notes := f"{path}.aux.xml"):
        found = _STATED_NO_DATA.search(Path(notes).read_bytes())
        stated = found[1] if found else stated
    with suppress(TypeError, ValueError):
        value = float(stated)  # type: ignore[arg-type]
        if no_data.NO_DATA < value < math.inf:  # the others are known as gaps anyway
            marks = marks._replace(values=(value,))
    return marks._replace(has_mask=marks.has_mask or mask_file(path) is not None)


def mask_file(path: str | Path) -> Path | None:
    return Path(file) if os.path.isfile(file := f"{path}.msk") else None


def _mask_page(file: tifffile.TiffFile) -> Any:
    """GDAL stores it among the overviews, of which there are a few."""
    pages = (page.aspage() for page in itertools.islice(file.pages, 1, _MOST_OVERVIEWS))
    return next((page for page in pages if page.subfiletype == tifffile.FILETYPE.MASK), None)


def decode_mask(path: str | Path) -> np.ndarray:
    """Zero where there is no data."""
    with tifffile.TiffFile(path) as file:
        if (page := _mask_page(file)) is not None:
            return page.asarray()
    return decode(f"{path}.msk").max(axis=2)


def is_georeferenced(path: str | Path) -> bool:
    with tifffile.TiffFile(path) as file:
        return any(tag in file.pages.first.tags for tag in _PLACEMENTS)


def require_checksums(path: str | Path) -> None:
    """Of the usual compressions only Deflate has them, and libtiff takes some damage for pixels."""
    with tifffile.TiffFile(path) as file:
        if (page := file.pages.first).compression in _DEFLATE:
            inflate = tifffile.TIFF.DECOMPRESSORS[page.compression]
            size = math.prod(page.chunks) * np.dtype(page.dtype).itemsize
            for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
                file.filehandle.seek(start)
                if length:
                    inflate(file.filehandle.read(length), out=size)


def decode(path: str | Path) -> np.ndarray:
    with _opened(path) as (series, band_axis):
        pixels = series.asarray().squeeze()
    pixels = pixels.astype(np.uint8) * 255 if pixels.dtype == np.bool_ else pixels
    return pixels[..., None] if band_axis is None else np.moveaxis(pixels, band_axis, -1)
