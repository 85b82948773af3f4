"""Reading windows of a PNG or TIFF that is too large to hold, as the one reader would give them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import tifffile

from mmswin.data import tiff
from mmswin.data.images import Header, reading
from mmswin.inference.grid import Window
from mmswin.inference.maps import gdal

# A window of what ``read_pixels`` and ``read_masked`` give.
Cut = Callable[[Window], tuple[np.ndarray, np.ndarray | None]]
FORMATS = ("PNG", "TIFF")
_COLOURS = tifffile.PHOTOMETRIC
_LARGEST_BLOCK_BYTES = 64 * 2**20
_STEP_BYTES = 2 * 2**20  # of rows read at once, which must fit into GDAL's cache
_HELD_BYTES = 96 * 2**20  # of the rows that are kept; more go to a temporary file


def in_memory(pixels: np.ndarray, masked: np.ndarray | None) -> Cut:
    return lambda part: (pixels[part.slices], None if masked is None else masked[part.slices])


@contextmanager
def opened(path: Path, header: Header, bands: Sequence[int]) -> Iterator[Cut | None]:
    """None for a file that must be decoded whole. Only ``bands``, from 0, and alpha are read."""
    # GDAL takes no name that is not UTF-8.
    is_text = os.fsencode(path.absolute()) == str(path.absolute()).encode(errors="replace")
    with ExitStack() as stack:
        with reading(path):
            cut = None
            if gdal.is_installed() and is_text and _has_parts(path, header):
                cut = _open(path, header, bands, stack)
        yield cut


def _has_parts(path: Path, header: Header) -> bool:
    """Whether it can be decoded piece by piece, to values that GDAL and Pillow agree on."""
    if header.format not in FORMATS or header.orientation != 1:
        return False
    if header.format == "PNG":
        with path.open("rb") as file:
            bits, _, _, _, is_interlaced = file.read(29)[24:]
        return bits >= 8 and not is_interlaced
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        plain_colours = (_COLOURS.MINISBLACK, _COLOURS.RGB, _COLOURS.PALETTE)
        decodes_to_rgb = page.compression == tifffile.COMPRESSION.JPEG and page.shaped[4] == 3
        block_bytes = math.prod(page.chunks) * page.bitspersample // 8
        is_premultiplied = tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        return (
            file.series[0].shape == page.shape
            and (page.photometric in plain_colours or decodes_to_rgb)
            and page.bitspersample >= 8
            and not (is_premultiplied and header.decoder == "pillow")  # which undoes that
            and (page.is_final or block_bytes <= _LARGEST_BLOCK_BYTES)
        )


def _open(path: Path, header: Header, bands: Sequence[int], stack: ExitStack) -> Cut | None:
    rasterio = stack.enter_context(gdal.without_sidecars(GTIFF_DIRECT_IO=True))

    def dataset_of(file: Path) -> Any:
        driver = gdal.DRIVERS[header.format]
        return stack.enter_context(rasterio.open(file.absolute(), driver=driver))

    def windows_of(dataset: Any, bands: Sequence[int], of_mask: bool = False) -> _Windows:
        rows = stack.enter_context(SpooledTemporaryFile(_HELD_BYTES))  # noqa: SIM115
        return _Windows(dataset, bands, of_mask, rows)

    image, count = dataset_of(path), header.bands + header.has_alpha
    beside = dataset_of(file) if header.marks.has_mask and (file := tiff.mask_file(path)) else None
    for dataset in filter(None, (image, beside)):
        if dataset.shape != header[1::-1] or gdal.names_other_file(dataset):
            return None
    palette = None
    if (image.count, count) == (1, 3):
        colours = image.colormap(1)
        palette = np.array([colours.get(index, (0, 0, 0))[:3] for index in range(256)], np.uint8)
    elif image.count != count:
        return None
    if header.format == "TIFF":
        tiff.require_checksums(path)
    alpha = [count - 1] * header.marks.ends_in_alpha
    needed = [0] if palette is not None else sorted({*bands, *alpha})
    values, mask = windows_of(image, [band + 1 for band in needed]), None
    if header.marks.has_mask:
        mask = windows_of(beside, beside.indexes) if beside else windows_of(image, [1], True)

    def cut(window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        with reading(path):
            pixels, masked = values.read(window), None
            if mask:
                masked = mask.read(window).max(axis=2) == 0
        if palette is not None:
            clear = np.isin(pixels[..., 0], header.marks.indices)
            return palette[pixels[..., 0]], clear if masked is None else clear | masked
        if len(needed) < count:
            pixels, some = np.zeros((*window.size, count), pixels.dtype), pixels
            pixels[..., needed] = some
        return pixels, masked

    return cut


class _Windows:
    """Some bands of a data set, as ``[rows, columns, bands]``.

    Compressed rows can only be decoded whole, and a PNG's only in order. So the last window's are
    kept in ``rows``, as a ring, and windows that go down the image decode each row once.
    """

    def __init__(self, dataset: Any, bands: Sequence[int], of_mask: bool, rows: IO[bytes]) -> None:
        self._read, self._bands = dataset.read_masks if of_mask else dataset.read, list(bands)
        self._dtype = np.dtype(np.uint8 if of_mask else dataset.dtypes[0])
        is_packed = of_mask or dataset.driver == "PNG" or dataset.compression is not None
        self._keeps_rows = is_packed and dataset.block_shapes[0][1] == dataset.width
        self._step = max(_STEP_BYTES // (dataset.width * dataset.count * self._dtype.itemsize), 1)
        self._width, self._pixel_bytes = dataset.width, len(bands) * self._dtype.itemsize
        self._rows, self._ring, self._held = rows, 0, range(0)

    def read(self, window: Window) -> np.ndarray:
        pixels = np.empty((*window.size, len(self._bands)), self._dtype)
        if not self._keeps_rows:
            self._fill(pixels, window.top, window.left)
            return pixels
        if window.top not in self._held or window.bottom > self._held.stop:
            self._hold(range(window.top, window.bottom))
        for row, values in enumerate(pixels, window.top):
            values.data.cast("B")[:] = self._seek(row, window.left).read(values.nbytes)
        return pixels

    def _hold(self, wanted: range) -> None:
        if len(wanted) > self._ring:
            self._ring, self._held = len(wanted), range(0)
            self._rows.truncate(self._ring * self._width * self._pixel_bytes)
        first = self._held.stop if wanted.start in self._held else wanted.start
        decoded = np.empty((self._step, self._width, len(self._bands)), self._dtype)
        for top in range(first, wanted.stop, self._step):
            self._fill(some := decoded[: wanted.stop - top], top, 0)
            for row, values in enumerate(some, top):
                self._seek(row, 0).write(values.data)
        self._held = wanted

    def _seek(self, row: int, column: int) -> IO[bytes]:
        self._rows.seek((row % self._ring * self._width + column) * self._pixel_bytes)
        return self._rows

    def _fill(self, pixels: np.ndarray, top: int, left: int) -> None:
        window = (top, top + pixels.shape[0]), (left, left + pixels.shape[1])
        self._read(self._bands, out=pixels.transpose(2, 0, 1), window=window)
