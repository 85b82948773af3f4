"""Reading an image file's header or pixels, upright and at full depth."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError

from mmswin.data import limits, tiff
from mmswin.data.no_data import Marks
from mmswin.errors import ArgumentError, DataError, MMSwinError
from mmswin.wording import shown

# Images that would be missed if they were passed over in silence.
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".exr", ".hdr", ".dcm", ".nii", ".czi", ".nd2", ".lif", ".ecw"),
    *(".sid", ".ntf", ".img", ".vrt", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf"),
)
_ORIENTATION = 274
_CONVERSIONS = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB", "LAB": "RGB"}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_STRIP_PIXELS, _LARGE_PIXELS = 2**22, 2**24
_LOST_BLOCK = bytes(512)  # what a failed copy or a bad sector leaves
_JPEG2000_SIZE = b"\xff\x4f\xff\x51"  # the segment whose 43rd byte is the bit depth, less one


class Header(NamedTuple):
    width: int  # of the upright image
    height: int
    bands: int  # without alpha
    has_alpha: bool
    is_deep: bool  # more than 8 bits, or signed
    orientation: int  # EXIF's: 1 is upright already
    format: str  # Pillow's name
    decoder: str
    marks: Marks = Marks()  # of pixels without data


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
        if os.fspath(path).lower().endswith(UNSUPPORTED_SUFFIXES):
            reason = "that format is not supported; convert it to PNG or TIFF"
        raise UnreadableError(path, reason) from error
    except Exception as error:  # decoders raise all kinds, SyntaxError included
        reason = getattr(error, "strerror", None) or f"it is damaged ({shown(_cause(error))})"
        raise UnreadableError(path, reason) from error


def _cause(error: BaseException) -> BaseException:
    """rasterio's own message only points to it."""
    return error.__cause__ or error if type(error).__module__.startswith("rasterio") else error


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
                _require_whole(file, header)
    if header.orientation >= 5:
        return header._replace(width=header.height, height=header.width)
    return header


def _require_whole(file: BinaryIO, header: Header) -> None:
    image = Image.open(file)
    # Opening stops where a JPEG's pixels begin, after any thumbnail. Zeros would decode as pixels.
    if header.format == "JPEG" and _ENDINGS["JPEG"] not in file.read():
        raise ValueError("the file is truncated, or ends in zeros")
    image.load()


def _pillow_header(image: Image.Image) -> Header:
    mode = _CONVERSIONS.get(image.mode, image.mode)
    has_alpha = mode.endswith("A")
    bands = Image.getmodebands(mode) - has_alpha
    is_deep = mode.startswith(("I", "F"))
    is_deep_colour = not is_deep and _has_low_bytes(image)
    return Header(
        *image.size,
        bands,
        has_alpha,
        is_deep or is_deep_colour,
        _orientation(image.info.get("exif")),
        "JPEG" if image.format == "MPO" else str(image.format),
        "opencv" if is_deep_colour else "pillow",
        _marks(image, has_alpha),
    )


def _marks(image: Image.Image, has_alpha: bool) -> Marks:
    """A PNG's or GIF's transparent colour is how GDAL stores a no-data value there."""
    marks = Marks(is_signed=image.mode in ("I", "F"), ends_in_alpha=has_alpha)
    if (clear := image.info.get("transparency")) is None or has_alpha:
        return marks
    if isinstance(clear, bytes):  # each index's opacity
        return marks._replace(indices=tuple(at for at, alpha in enumerate(clear) if not alpha))
    found = clear if isinstance(clear, tuple) else (clear,)
    return marks._replace(indices=found) if image.mode == "P" else marks._replace(values=found)


def _has_low_bytes(image: Any) -> bool:
    """Whether it is colour of more than 8 bits, which Pillow would cut down to 8."""
    if image.format == "JPEG2000":
        image.fp.seek(0)
        return image.fp.read(2**20).partition(_JPEG2000_SIZE)[2][38:39] > b"\7"
    return image.format == "PNG" and ";16" in str(image.tile[0][3])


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
            image: Any = Image.open(file)
            if tiff.is_plain(image, os.path.getsize(path)):
                header = _pillow_header(image)
                marks = tiff.with_no_data(header.marks, path, image.tag_v2.get(tiff.NO_DATA))
                if image.mode == "P":
                    marks = marks._replace(values=(), indices=tuple(map(int, marks.values)))
                return header._replace(marks=marks)
    except UnidentifiedImageError:
        pass
    layout, marks = tiff.describe(path)
    return Header(*layout, "TIFF", "tifffile", marks)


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
            pixels = _decode(path, header)
    return upright(pixels, header.orientation)


def read_masked(path: str | Path, header: Header) -> np.ndarray | None:
    """The gaps that its pixels do not show: those of a mask band, or of a palette's indices."""
    masked = None
    with reading(path):
        if header.marks.has_mask:
            masked = tiff.decode_mask(path) == 0
        if header.marks.indices:
            with Image.open(path) as image:
                clear = np.isin(np.asarray(image), header.marks.indices)
            masked = clear if masked is None else masked | clear
        if masked is None:
            return None
        if (masked := upright(masked, header.orientation)).shape != header[1::-1]:
            raise UnreadableError(path, "its mask band has another size")
    return masked


def _decode(path: str | Path, header: Header) -> np.ndarray:
    with Image.open(path) as image:
        if header.format == "JPEG":
            jpeg = Path(path).read_bytes()
            if image.mode == "RGB" and header.width * header.height > _LARGE_PIXELS:
                # The same pixels, without Pillow's own copy. It takes only flawless, usual files.
                with suppress(ValueError):
                    return simplejpeg.decode_jpeg(jpeg, strict=True)
            _require_no_lost_block(jpeg)
        elif "deflate" in str(image.info.get("compression")):
            tiff.require_checksums(path)
        return _as_array(image)


def _require_no_lost_block(jpeg: bytes) -> None:
    """Pillow decodes zeros without a word. A flat area may be zeros too, so libjpeg is asked."""
    image = io.BytesIO(jpeg)
    Image.open(image)
    if _LOST_BLOCK in image.read().partition(_ENDINGS["JPEG"])[0]:
        simplejpeg.decode_jpeg(jpeg, strict=True)


def _as_array(image: Image.Image) -> np.ndarray:
    """Strip by strip, since Pillow hands its pixels over through two more copies."""
    image.info.pop("transparency", None)
    mode, step = _CONVERSIONS.get(image.mode), max(_STRIP_PIXELS // max(image.width, 1), 1)

    def converted(part: Image.Image) -> np.ndarray:
        return np.atleast_3d(np.array(part.convert(mode) if mode else part))

    if image.height <= step:
        return converted(image)
    for top in range(0, image.height, step):
        strip = converted(image.crop((0, top, image.width, min(top + step, image.height))))
        if not top:
            pixels = np.empty((image.height, *strip.shape[1:]), strip.dtype)
        pixels[top : top + step] = strip
    return pixels


def pixels_of(image: Image.Image | np.ndarray) -> tuple[np.ndarray, Header]:
    """What ``read_pixels`` and ``read_header`` would give for this image, saved as a file."""
    if isinstance(image, Image.Image):
        with reading("the PIL image"):
            image = ImageOps.exif_transpose(image)
            is_clear = "transparency" in image.info and image.mode in ("L", "P", "RGB")
            image = _as_array(image.convert("RGBA") if is_clear else image)
    if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "buif":
        raise ArgumentError(
            "An image array has numbers in the shape [height, width] or [height, width, bands]; "
            f"got {image.dtype} in the shape {list(image.shape)}."
        )
    image = np.asarray(image)  # without a masked array's mask
    pixels = np.atleast_3d(image.astype(np.uint8) * 255 if image.dtype == bool else image)
    height, width, bands = pixels.shape
    is_deep = pixels.dtype != np.uint8
    has_alpha = bands in (2, 4) and not is_deep
    marks = Marks(is_signed=pixels.dtype.kind != "u", ends_in_alpha=has_alpha)
    header = Header(width, height, bands - has_alpha, has_alpha, is_deep, 1, "array", "", marks)
    return pixels, header


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored pixels as an EXIF orientation asks."""
    swaps, mirrors, flips = turn_of(orientation)
    pixels = pixels.swapaxes(0, 1) if swaps else pixels
    return pixels[:: -1 if flips else 1, :: -1 if mirrors else 1]


def turn_of(orientation: int) -> tuple[bool, bool, bool]:
    """Whether to swap x with y, then reverse x, and reverse y."""
    return orientation >= 5, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
