"""An image, open for reading tile by tile."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmswin.data.files import IMAGE_SUFFIXES
from mmswin.data.images import Header, UnreadableError, read_header, reading
from mmswin.errors import DataError
from mmswin.inference.grid import Grid, Window
from mmswin.inference.parts import png, tiff
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.tiling import Tiler

HELD_PIXELS = 2**24  # a larger image that is tiled stays on disk, if its format allows
_CUTTERS = {"PNG": png.cutter, "TIFF": tiff.cutter}


class Raster(NamedTuple):
    file: Path
    read: Callable[[Window], np.ndarray]
    grid: Grid
    notes: list[str]  # what the user should know of how it is read and tiled


@contextmanager
def open_raster(image: Path, pipeline: Pipeline, tiler: Tiler, out: Path) -> Iterator[Raster]:
    """Scratch files go in ``out``: the system's folder for them may be small, or held in memory."""
    # This refuses a file that is cut short, which OpenCV would fill up with grey.
    header = read_header(image) if image.suffix.lower() in IMAGE_SUFFIXES else None
    notes = pipeline.losses(header) if header else []
    is_photograph = header is not None and header.format == "JPEG" and _has_lens(image)
    with ExitStack() as stack:
        read = None
        if header and math.prod(size := (header.height, header.width)) > HELD_PIXELS:
            grid, why = tiler.plan(size, is_photograph)
            if grid.tile_count > 1:
                read = _read_from_disk(image, header, pipeline, out, stack)
                notes += ["decoded whole; a PNG or tiled TIFF needs less memory"] * (not read)
        if read is None:
            pixels = pipeline.read(image)
            grid, why = tiler.plan((pixels.shape[0], pixels.shape[1]), is_photograph)
        yield Raster(image, read or (lambda window: pixels[window.slices]), grid, [*why, *notes])


def _read_from_disk(
    image: Path, header: Header, pipeline: Pipeline, out: Path, stack: ExitStack
) -> Callable[[Window], np.ndarray] | None:
    if header.format not in _CUTTERS or header.orientation != 1 or not pipeline.reads_pixelwise:
        return None
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=out)))
    scratch = stack.enter_context((folder / "pixels").open("w+b"))
    write = _CUTTERS[header.format](stack.enter_context(image.open("rb")), scratch)
    if write is None:
        return None
    part = folder / f"part{image.suffix}"

    def read(window: Window) -> np.ndarray:
        write(window, part)
        try:
            return pipeline.read(part)
        except UnreadableError as error:
            raise UnreadableError(image, error.reason) from error

    return read


def _has_lens(image: Path) -> bool:
    with suppress(DataError), reading(image), Image.open(image) as opened:
        return ExifTags.Base.FocalLength in opened.getexif().get_ifd(ExifTags.IFD.Exif)
    return False
