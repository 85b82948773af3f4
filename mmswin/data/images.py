"""Reading an image file's header or pixels, upright and at full depth."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from mmswin.data import limits, tiff
from mmswin.errors import DataError, MMSwinError
from mmswin.wording import shown

_ORIENTATION = 274
_CONVERSIONS = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB", "LAB": "RGB"}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


class Header(NamedTuple):
    width: int  # of the upright image
    height: int
    bands: int  # without alpha
    has_alpha: bool
    is_deep: bool  # more than 8 bits, or signed
    orientation: int  # EXIF's: 1 is upright already
    format: str  # Pillow's name
    decoder: str


class UnreadableError(DataError):
    def __init__(self, path: str | Path, reason: str = "") -> None:
        # A loader worker's error is rebuilt from its text alone.
        super().__init__(f"Cannot read {shown(path)}: {reason}." if reason else path)
        self.reason = reason


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Replace Pillow's limit, which aerial images exceed, by ours. Enter it before any thread."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Turn whatever a decoder raises for a bad file into an ``UnreadableError``."""
    try:
        with own_pixel_limit():
            yield
    except MMSwinError:
        raise
    except UnidentifiedImageError as error:
        reason = "it is no image" if os.path.getsize(path) else "it is empty"
        raise UnreadableError(path, reason) from error
    except Exception as error:  # decoders raise all kinds, SyntaxError included
        reason = getattr(error, "strerror", None) or f"it is damaged ({shown(error)})"
        raise UnreadableError(path, reason) from error


def read_header(path: str | Path) -> Header:
    """Refuses a file that is too large, or visibly cut short, without decoding it."""
    with reading(path), open(path, "rb") as file:
        is_tiff = file.read(4) in tiff.SIGNATURES
        header = _tiff_header(file, path) if is_tiff else _pillow_header(Image.open(file))
        pixels = header.width * header.height
        if pixels > limits.PIXELS or header.bands > limits.BANDS:
            raise UnreadableError(
                path,
                f"it has {header.width:,}x{header.height:,} pixels in {header.bands} bands, and "
                f"the limits are {limits.PIXELS:,} pixels and {limits.BANDS} bands",
            )
        if pixels * header.bands > limits.VALUES:
            raise UnreadableError(path, f"it has more than {limits.VALUES:,} values, the limit")
        if ending := _ENDINGS.get(header.format):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() != ending:  # cut short, or with a camera's extras behind it
                Image.open(file).load()
    if header.orientation >= 5:
        return header._replace(width=header.height, height=header.width)
    return header


def _pillow_header(image: Image.Image) -> Header:
    mode = _CONVERSIONS.get(image.mode, image.mode)
    has_alpha = mode.endswith("A")
    bands = Image.getmodebands(mode) - has_alpha
    is_deep = mode.startswith(("I", "F"))
    # Pillow would drop the low byte of 16-bit colour.
    is_deep_colour = not is_deep and image.format == "PNG" and ";16" in str(image.tile[0][3])  # type: ignore[attr-defined]
    return Header(
        *image.size,
        bands,
        has_alpha,
        is_deep or is_deep_colour,
        _orientation(image.info.get("exif")),
        "JPEG" if image.format == "MPO" else str(image.format),
        "opencv" if is_deep_colour else "pillow",
    )


def _orientation(block: bytes | None) -> int:
    if not block:
        return 1
    try:
        exif = Image.Exif()
        exif.load(block)
        found = exif.get(_ORIENTATION)
    except Exception:  # viewers show an image with broken EXIF as it is stored
        return 1
    return int(found) if found in range(1, 9) else 1  # type: ignore[arg-type]


def _tiff_header(file: Any, path: str | Path) -> Header:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(file)
            if tiff.is_plain(image, os.path.getsize(path)):
                return _pillow_header(image)
    except UnidentifiedImageError:
        pass
    return Header(*tiff.describe(path), "TIFF", "tifffile")


def read_pixels(path: str | Path, header: Header | None = None) -> np.ndarray:
    """The upright image as [height, width, bands], in the file's own type. Alpha comes last."""
    header = header or read_header(path)
    with reading(path):
        if header.decoder == "tifffile":
            pixels = tiff.decode(path)
        elif header.decoder == "opencv":
            decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
            if decoded is None:
                raise UnreadableError(path, "it is damaged")
            pixels = decoded[..., [2, 1, 0, 3][: 3 + header.has_alpha]]
        else:
            with Image.open(path) as image:
                image.info.pop("transparency", None)
                mode = _CONVERSIONS.get(image.mode)
                pixels = np.atleast_3d(np.array(image.convert(mode) if mode else image))
    return upright(pixels, header.orientation)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored pixels as an EXIF orientation asks."""
    swaps, mirrors, flips = turn_of(orientation)
    pixels = pixels.swapaxes(0, 1) if swaps else pixels
    return pixels[:: -1 if flips else 1, :: -1 if mirrors else 1]


def turn_of(orientation: int) -> tuple[bool, bool, bool]:
    """Whether to swap x with y, then reverse x, and reverse y."""
    return orientation >= 5, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
