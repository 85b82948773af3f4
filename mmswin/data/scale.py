"""How large the things in a data set's images are."""

from typing import NamedTuple

import numpy as np

from mmswin.data import painting
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.masks import IGNORED_LABEL, strips
from mmswin.data.options import Task

_MOST_MASKS, _MOST_PIXELS = 64, 2**28  # that are read, apart from a mask for each class
_CLEARLY = 0.9  # of the other reading's spread


class Scale(NamedTuple):
    """Sizes in an image of the typical size: the side of an object, or the width of a region."""

    small: float  # a tenth of the objects are smaller; or the narrowest class's
    typical: float
    extent: float  # the longer side of all but a twentieth of the objects
    # Whether things keep their size in pixels, as in scenes cut from one survey. In photos they
    # keep their share of the image.
    is_in_pixels: bool


def measure(dataset: Dataset) -> Scale:
    """From the training images, of which one at least has a label that counts."""
    samples = list(filter(dataset.teaches, dataset.split("train")))
    is_detection = dataset.task == Task.DETECTION
    rows = _objects(dataset, samples) if is_detection else _regions(dataset, samples)
    labels, image_sides, sides, extents = np.array(rows).T
    is_in_pixels = _spread(sides, labels) < _CLEARLY * _spread(sides / image_sides, labels)
    if not is_in_pixels:
        usual = np.median([min(sample.header[:2]) for sample in dataset.samples])
        sides, extents = (each * usual / image_sides for each in (sides, extents))
    by_class = (np.median(sides[labels == label]) for label in np.unique(labels))
    small = np.quantile(sides, 0.1) if is_detection else min(by_class)
    typical, extent = np.median(sides), np.quantile(extents, 0.95)
    return Scale(float(small), float(typical), float(extent), is_in_pixels)


def _spread(sizes: np.ndarray, labels: np.ndarray) -> float:
    """How far sizes lie from their class's mean, as a ratio."""
    logs, which = np.log(sizes), np.unique(labels, return_inverse=True)[1]
    means = np.bincount(which, logs) / np.bincount(which)
    return round(float((logs - means[which]).std()), 6)


def _objects(dataset: Dataset, samples: list[Sample]) -> list[tuple[float, ...]]:
    labels = {name: label for label, name in enumerate(dataset.classes)}
    return [
        (labels[each.name], min(sample.header[:2]), (width * height) ** 0.5, max(width, height))
        for sample in samples
        for each in sample.instances
        for width, height in [each.box[2:]]
        if not each.is_crowd and min(width, height) >= 1
    ]


def _regions(dataset: Dataset, samples: list[Sample]) -> list[tuple[float, ...]]:
    """A strip's width is twice its area over its outline."""
    typical = np.median([sample.header.width * sample.header.height for sample in samples])
    count = int(np.clip(_MOST_PIXELS // typical, 1, min(_MOST_MASKS, len(samples))))
    chosen = [samples[index] for index in np.linspace(0, len(samples) - 1, count).astype(int)]
    seen = {name for sample in chosen for name in sample.amounts()}
    for sample in samples:  # a rare class, such as cracks, may be the narrowest
        if not seen.issuperset(sample.amounts()):
            chosen.append(sample)
            seen.update(sample.amounts())
    rows: list[tuple[float, ...]] = []
    for sample in chosen:
        labels = _labels(dataset, sample)
        areas, outlines = np.sum([_areas_and_outlines(labels[part]) for part in strips(labels)], 0)
        side = min(sample.header[:2])
        for label in np.flatnonzero(areas[:IGNORED_LABEL]).tolist():
            width = min(2 * areas[label] / max(outlines[label], 1) / min(labels.shape), 1) * side
            rows.append((label, side, width, width))
    return rows


def _labels(dataset: Dataset, sample: Sample) -> np.ndarray:
    assert dataset.coding is not None
    if sample.mask is None:
        return painting.labels_of(dataset, sample)
    return dataset.coding.read(dataset.root / sample.mask)


def _areas_and_outlines(labels: np.ndarray) -> list[np.ndarray]:
    neighbours = (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])
    edges = [side[one != other] for one, other in neighbours for side in (one, other)]
    return [np.bincount(each, minlength=256) for each in (labels.ravel(), np.concatenate(edges))]
