"""The parts of a TIFF in tiles or strips."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile

from mmswin.data.images import reading
from mmswin.inference.grid import Window
from mmswin.inference.parts.plain import PlainPixels

_COLOURS = tifffile.PHOTOMETRIC
_LARGEST_PIECE_BYTES = 64 << 20


def cutter(source: BinaryIO, scratch: BinaryIO) -> Callable[[Window, Path], None] | None:
    """What writes a window to a file. None for a TIFF that can only be decoded whole."""
    with reading(source.name):
        tiff = tifffile.TiffFile(source)
        page = tiff.pages.first
        if tiff.series[0].shape != page.shape or not _has_parts(page):
            return None
    planes, _, height, width, samples = page.shaped
    shape, dtype = (planes, height, width, samples), np.dtype(page.dtype)
    if page.is_final:
        pixels = PlainPixels(source, shape, dtype.newbyteorder(tiff.byteorder), page.dataoffsets[0])
    else:
        pixels = PlainPixels(scratch, shape, dtype)
        for block, (plane, _, top, left, _) in _pieces(page, source):
            pixels.paste(block, top, left, plane)

    def write(window: Window, file: Path) -> None:
        part, is_grey = pixels.cut(window).astype(dtype, copy=False), page.samplesperpixel == 1
        tifffile.imwrite(
            file,
            part[..., 0] if is_grey else part,
            photometric="rgb" if page.photometric == _COLOURS.YCBCR else page.photometric,
            planarconfig=None if is_grey else "contig",
            extrasamples=page.extrasamples or None,
            colormap=page.colormap,
            metadata=None,
        )

    return write


def _pieces(
    page: tifffile.TiffPage, source: BinaryIO
) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    with reading(source.name):
        for index, start in enumerate(page.dataoffsets):
            source.seek(start)
            if data := source.read(page.databytecounts[index]):  # a sparse file has empty tiles
                block, place, _ = page.decode(data, index, jpegtables=page.jpegtables)
                assert block is not None
                yield block[0], place


def _has_parts(page: tifffile.TiffPage) -> bool:
    plain_colours = (_COLOURS.MINISBLACK, _COLOURS.RGB, _COLOURS.PALETTE)
    decodes_to_rgb = page.compression == tifffile.COMPRESSION.JPEG and page.shaped[4] == 3
    piece_bytes = math.prod(page.chunks) * page.bitspersample // 8
    return (
        (page.photometric in plain_colours or decodes_to_rgb)
        and page.bitspersample in (8, 16, 32, 64)
        and page.imagedepth == 1
        and page.compression in tifffile.TIFF.DECOMPRESSORS
        and page.predictor in tifffile.TIFF.UNPREDICTORS
        and (page.is_final or piece_bytes <= _LARGEST_PIECE_BYTES)
    )
