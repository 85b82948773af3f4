"""Turning a file of any depth and number of bands into the channels that a model takes."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmswin.data.files import IMAGE_SUFFIXES
from mmswin.data.images import Header, UnreadableError, read_header, read_masked, read_pixels
from mmswin.data.no_data import NO_DATA, find_gaps, has_data, lacks_data
from mmswin.errors import DataError
from mmswin.wording import shown

_LUMINANCE = np.array([[0.299], [0.587], [0.114]], np.float32)
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 0.25
AUTO = "auto"


class Channels(NamedTuple):
    pixels: np.ndarray
    gaps: np.ndarray | None = None  # [height, width]: where it has no data, if it lacks any


def used_bands(header: Header, bands: Sequence[int] | None) -> list[int]:
    """Counted from 0. Unless ``bands`` names it, alpha is none of them."""
    if bands:
        return [band - 1 for band in bands]
    return list(range(header.bands + header.has_alpha - header.marks.ends_in_alpha))


def read_gaps(
    path: str | Path, bands: Sequence[int] | None = None, header: Header | None = None
) -> np.ndarray | None:
    """A file that cannot have any is not decoded."""
    if not any((header := header or read_header(path)).marks):
        return None
    pixels, masked = read_pixels(path, header), read_masked(path, header)
    return find_gaps(pixels, header.marks, used_bands(header, bands), masked)


def gaps_as_read(
    path: object, channels: int, bands: Sequence[int] | None = None
) -> np.ndarray | None:
    """The gaps of a file that any config's reader has loaded as so many ``channels``."""
    if not (path := str(path)).lower().endswith(IMAGE_SUFFIXES):
        return None
    try:
        header = read_header(path)
        # A reader that keeps the alpha takes it for a band, such as infrared.
        keeps_alpha = channels == header.bands + header.has_alpha and channels != 3
        return read_gaps(path, bands or (range(1, channels + 1) if keeps_alpha else None), header)
    except DataError:  # only that reader takes the file, as from a remote store
        return None


def full_scale_for(brightest: float) -> float:
    """The usual value for white that holds this one: 1, or the top of 8, 10, 12, 14 or 16 bits."""
    return next((scale for scale in _FULL_SCALES if scale >= brightest), brightest)


class BandReader:
    """Reads upright images as [height, width, channels], in the file's order, on a 0-255 scale.

    Args:
        channels: How many to give. Grey is repeated to make 3, and alpha is dropped.
        bands: Which of the file's bands to give, counted from 1 and with alpha as the last.
        value_range: The values of a deep file that become 0 and 255: one pair, or one for each
            channel. With ``'auto'``, each file's own full scale. 8-bit files stay as they are.
        to_float32: Keep the precision, and values outside the range, instead of rounding to 8 bits.
    """

    def __init__(
        self,
        channels: int = 3,
        bands: Sequence[int] | None = None,
        value_range: Sequence[Any] = (0, 65535),
        to_float32: bool = False,
    ) -> None:
        self.channels, self.bands = len(bands) if bands else channels, bands
        self.is_auto = isinstance(value_range, str) and value_range == AUTO
        ends = (0, 65535) if self.is_auto else value_range
        self.low, self.high = np.array(ends, np.float32).reshape(-1, 2).T
        self.to_float32 = to_float32

    def read(self, path: str | Path) -> np.ndarray:
        pixels = self.read_unscaled(path).pixels
        return self.fitted_to([pixels], path).scale(pixels)

    def fitted_to(self, parts: Iterable[np.ndarray], name: object = "the image") -> "BandReader":
        """The reader for the image that these unscaled parts make up."""
        if not self.is_auto:
            return self
        low, high, is_float = 0.0, 0.0, False
        for part in (part for part in parts if part.dtype != np.uint8):
            valid, is_float = has_data(part), part.dtype.kind == "f"
            low = min(low, float(part.min(initial=0, where=valid)))
            high = max(high, float(part.max(initial=0, where=valid)))
        if -low > _OVERSHOOT * high:
            raise DataError(
                f"Cannot use {shown(name)}: its values run from {low:.4g} to {high:.4g}. Give "
                "pixels that are not normalised, or name black and white with --value-range LO,HI."
            )
        fitted = copy.copy(self)
        fitted.is_auto = False
        # Resizing can take floats a little beyond their white.
        white = full_scale_for(high / (1 + _OVERSHOOT) if is_float else high)
        fitted.high = np.array([white if white in _FULL_SCALES else high], np.float32)
        return fitted

    def misfit(self, header: Header) -> str | None:
        """Why a file cannot give these channels, if it cannot."""
        if self.bands:
            fits, needed = max(self.bands) <= header.bands + header.has_alpha, max(self.bands)
        else:
            needed = self.channels
            fits = header.bands == needed or {header.bands, needed} == {1, 3}
        return None if fits else f"its number of bands is {header.bands}, and {needed} are needed"

    def read_unscaled(self, path: str | Path, header: Header | None = None) -> Channels:
        header = header or read_header(path)
        if reason := self.misfit(header):
            raise UnreadableError(path, reason)
        return self.select(read_pixels(path, header), header, read_masked(path, header))

    def select(
        self, pixels: np.ndarray, header: Header, masked: np.ndarray | None = None
    ) -> Channels:
        """The channels of an image that is no ``misfit``, or of any part of it, and their gaps.

        In a deep image, every missing value becomes one that ``has_data`` knows as such.
        """
        marks, used = header.marks, used_bands(header, self.bands)
        channels, gaps = self._chosen(pixels, header), find_gaps(pixels, marks, used, masked)
        if not header.is_deep or (gaps is None and not marks.values):
            return Channels(channels, gaps)
        bands = used if self.bands else range(header.bands)
        missing = np.dstack([lacks_data(pixels, marks, band) for band in bands])
        if len(bands) != self.channels:
            missing = missing.max(axis=2, keepdims=True)
        if gaps is not None:
            missing[gaps] = True
        if missing.any():
            channels = channels.astype(np.promote_types(channels.dtype, np.int16))
            np.copyto(channels, NO_DATA, where=missing)
        return Channels(channels, gaps)

    def _chosen(self, pixels: np.ndarray, header: Header) -> np.ndarray:
        if self.bands:
            return pixels[..., [band - 1 for band in self.bands]]
        pixels = pixels[..., : header.bands]
        if header.bands > self.channels:
            grey = pixels @ _LUMINANCE
            return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)
        return pixels if header.bands == self.channels else pixels.repeat(self.channels, axis=2)

    def scale(self, pixels: np.ndarray) -> np.ndarray:
        """Any part of what ``read_unscaled`` gave, on the 0-255 scale. Gaps become 0."""
        if pixels.dtype == np.uint8:
            return pixels.astype(np.float32) if self.to_float32 else pixels
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (pixels.astype(np.float32) - self.low) * (255 / (self.high - self.low))
        if pixels.dtype.kind != "u":
            scaled[~has_data(pixels)] = 0
        return scaled if self.to_float32 else scaled.round().clip(0, 255).astype(np.uint8)
