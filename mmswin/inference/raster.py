"""An image, open for reading tile by tile."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmswin.data.files import IMAGE_SUFFIXES
from mmswin.data.images import Header, read_header, reading
from mmswin.data.tiff import is_georeferenced
from mmswin.inference.grid import Grid, Window
from mmswin.inference.parts import png, tiff
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.sources import Input, Origin
from mmswin.inference.tiling import Tiler

HELD_PIXELS = 2**24  # a larger image that is tiled stays on disk, if its format allows
_CUTTERS = {"PNG": png.cutter, "TIFF": tiff.cutter}


class Raster(NamedTuple):
    origin: Origin
    read: Callable[[Window], np.ndarray]
    grid: Grid
    notes: tuple[str, ...] = ()  # what the user should know of how it is read and tiled
    pixels: np.ndarray | None = None  # all of them, if they are in memory


@contextmanager
def open_raster(
    image: Input, pipeline: Pipeline, tiler: Tiler, scratch: Path | None = None
) -> Iterator[Raster]:
    """A large compressed file is unpacked into the folder ``scratch``, or else the system's."""
    path, header = image.origin.path if image.pixels is None else None, None
    if path and (pipeline.own_reader or path.suffix.lower() in IMAGE_SUFFIXES):
        header = read_header(path)  # which refuses a cut file that OpenCV would fill with grey
        pipeline.require_bands(header, image.origin)
    is_map, notes = False, list[str]()
    if path and header:
        with reading(path):
            is_map = header.format == "TIFF" and is_georeferenced(path)
        size = header.height, header.width
        plan = tiler.plan(size, is_map) if math.prod(size) > HELD_PIXELS else None
        if plan and plan.grid.tile_count > 1:
            with ExitStack() as stack:
                if cut := _cutter(path, header, pipeline, scratch, stack):
                    parts = map(cut, plan.grid.tiles()) if header.is_deep else None
                    scale, said = pipeline.scaling(parts, image.origin)
                    why = (*plan.notes, *said)
                    yield Raster(image.origin, lambda window: scale(cut(window)), plan.grid, why)
                    return
            notes.append("decoded whole; a PNG or tiled TIFF needs less memory")
    pixels, said = pipeline.read(image)
    notes += said
    grid, why = tiler.plan((pixels.shape[0], pixels.shape[1]), is_map)
    yield Raster(image.origin, lambda window: pixels[window.slices], grid, (*why, *notes), pixels)


def _cutter(
    path: Path, header: Header, pipeline: Pipeline, scratch: Path | None, stack: ExitStack
) -> Callable[[Window], np.ndarray] | None:
    """What reads a window's unscaled pixels, for a file that can stay on disk."""
    if header.format not in _CUTTERS or header.orientation != 1 or not pipeline.own_reader:
        return None
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=scratch)))
    unpacked = stack.enter_context((folder / "pixels").open("w+b"))
    write = _CUTTERS[header.format](stack.enter_context(path.open("rb")), unpacked)
    if write is None:
        return None
    reader, part = pipeline.own_reader, folder / f"part{path.suffix}"

    def read_unscaled(window: Window) -> np.ndarray:
        write(window, part)
        return reader.read_unscaled(part).pixels

    return read_unscaled
