"""Measuring the range, mean and spread of a data set's pixel values."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmswin.data.bands import BandReader, full_scale_for
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.no_data import has_data
from mmswin.errors import DataError
from mmswin.wording import shown

Range = tuple[float, float]
_IMAGES = 64
_PIXELS_PER_IMAGE = 2**14
_DECODED_PIXELS = 2**28  # in all, so that a set of huge images is not read 64 times
_OUTLIERS = 0.1  # percent at each end, such as hot pixels


def value_range(dataset: Dataset, reader: BandReader) -> Range | list[Range] | None:
    """The values of deep files that should become 0 and 255; None if all files have 8 bits."""
    depths = {sample.header.is_deep for sample in dataset.samples}
    if True not in depths:
        return None
    if False in depths:
        return full_scale(dataset, reader)
    bands = _values_by_band(dataset.root, dataset.split("train") or dataset.samples, reader)
    if reader.channels in (1, 3):  # one range keeps the colours
        return _span(np.concatenate(bands))
    return [_span(band) for band in bands]


def full_scale(dataset: Dataset, reader: BandReader) -> Range:
    """Black and white in the deep files, so that they can stand beside 8-bit ones."""
    deep = [sample for sample in dataset.samples if sample.header.is_deep]
    top = max(float(band.max()) for band in _values_by_band(dataset.root, deep, reader))
    return 0, full_scale_for(top)


def _values_by_band(root: Path, samples: Sequence[Sample], reader: BandReader) -> list[np.ndarray]:
    values = np.concatenate(_some_pixels(root, samples, reader)).astype(np.float32)
    bands = [band[has_data(band)] for band in values.T]
    if not all(map(len, bands)):
        raise DataError(
            f"A band of {shown(samples[0].file)} and the other images has only NaN or no-data "
            "values. Choose the other bands with --bands."
        )
    return bands


def mean_and_std(dataset: Dataset, reader: BandReader) -> tuple[np.ndarray, np.ndarray]:
    """Of each channel, as the reader gives them."""
    parts = _some_pixels(dataset.root, dataset.split("train"), reader)
    scaled = np.concatenate([reader.scale(part) for part in parts]).astype(float)
    values = np.ma.array(scaled, mask=~np.concatenate([has_data(part) for part in parts]))
    return values.mean(0).filled(0), np.maximum(values.std(0).filled(1), 1)


def _span(values: np.ndarray) -> Range:
    low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    digits = 3 - math.floor(math.log10(high - low or 1))
    return round(low, digits), round(high if high > low else low + max(1, abs(low)), digits)


def _some_pixels(root: Path, samples: Sequence[Sample], reader: BandReader) -> list[np.ndarray]:
    """From each of a few evenly spaced images, a grid of those with data as [pixels, channels]."""
    largest = max(sample.header.width * sample.header.height for sample in samples)
    count = min(len(samples), _IMAGES, max(4, _DECODED_PIXELS // largest))
    parts = []
    for index in np.linspace(0, len(samples) - 1, count).astype(int):
        pixels, gaps = reader.read_unscaled(root / samples[index].file)
        step = math.ceil(math.sqrt(pixels[..., 0].size / _PIXELS_PER_IMAGE))
        some = pixels[::step, ::step].reshape(-1, reader.channels)
        parts.append(some.copy() if gaps is None else some[~gaps[::step, ::step].ravel()])
    return parts
