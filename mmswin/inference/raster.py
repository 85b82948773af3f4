"""An image, open for reading tile by tile."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from mmswin.data.bands import Channels, read_gaps, used_bands
from mmswin.data.files import IMAGE_SUFFIXES
from mmswin.data.images import Header, read_header, read_masked, read_pixels
from mmswin.inference.grid import Grid, Window
from mmswin.inference.maps import gdal, windows
from mmswin.inference.maps.place import Place, is_georeferenced, read_place
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.sources import Input, Origin
from mmswin.inference.tiling import Tiler

HELD_PIXELS = 2**24  # a larger image that is tiled stays on disk, if its format allows


class Raster(NamedTuple):
    origin: Origin
    read_with_gaps: Callable[[Window], Channels]
    grid: Grid
    notes: tuple[str, ...] = ()  # what the user should know of how it is read and tiled
    pixels: np.ndarray | None = None  # all of them, unless they are read a window at a time
    place: Place | None = None

    def read(self, window: Window) -> np.ndarray:
        return self.read_with_gaps(window).pixels


@contextmanager
def open_raster(image: Input, pipeline: Pipeline, tiler: Tiler) -> Iterator[Raster]:
    origin, header, is_map, place, notes = image.origin, None, False, None, list[str]()
    path = origin.path if image.pixels is None else None
    if path and (pipeline.own_reader or path.suffix.lower() in IMAGE_SUFFIXES):
        header = read_header(path)  # which refuses a cut file that OpenCV would fill with grey
        pipeline.require_bands(header, origin)
        if is_map := is_georeferenced(path, header):
            place, notes = read_place(path, header)
        size = header.height, header.width
        plan = tiler.plan(size, is_map) if math.prod(size) > HELD_PIXELS else None
        if plan and plan.grid.tile_count > 1 and pipeline.own_reader:
            with _in_windows(origin, header, pipeline, plan.grid) as (read, said):
                yield Raster(origin, read, plan.grid, (*plan.notes, *said, *notes), None, place)
            return
    pixels, gaps, said = pipeline.read(image)
    if path and header and not pipeline.own_reader:
        gaps = read_gaps(path) if pixels.shape[:2] == size else None
    grid, why = tiler.plan((pixels.shape[0], pixels.shape[1]), is_map)
    held = windows.in_memory(pixels, gaps)
    said = (*why, *said, *notes)
    yield Raster(origin, lambda window: Channels(*held(window)), grid, said, pixels, place)


@contextmanager
def _in_windows(
    origin: Origin, header: Header, pipeline: Pipeline, grid: Grid
) -> Iterator[tuple[Callable[[Window], Channels], tuple[str, ...]]]:
    """Bands are chosen and scaled a window at a time, also if the file must be decoded whole."""
    path, reader = origin.path, pipeline.own_reader
    assert path is not None
    assert reader is not None
    with windows.opened(path, header, used_bands(header, reader.bands)) as on_disk:
        cut = on_disk or windows.in_memory(read_pixels(path, header), read_masked(path, header))

        def unscaled(window: Window) -> Channels:
            pixels, masked = cut(window)
            return reader.select(pixels, header, masked)

        def scaled(window: Window) -> Channels:
            pixels, gaps = unscaled(window)
            return Channels(scale(pixels), gaps)

        parts = (unscaled(tile).pixels for tile in grid.tiles())
        scale, notes = pipeline.scaling(parts if header.is_deep else None, origin)
        yield scaled, notes if on_disk else (*notes, _why_decoded(header))


def _why_decoded(header: Header) -> str:
    if header.format in windows.FORMATS and not gdal.is_installed():
        return f"decoded whole; rasterio would need less memory. {gdal.HOW_TO_INSTALL}"
    return "decoded whole; a tiled TIFF needs less memory"
