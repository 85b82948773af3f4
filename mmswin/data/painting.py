"""Outlines as a segmentor's labels. They are painted as each image is read, and never stored."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mmswin.data import limits, shapes
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.masks import IGNORED_LABEL, MaskCoding, runs_in, strips
from mmswin.data.names import BACKGROUND, is_background
from mmswin.data.options import Layout
from mmswin.errors import DataError

_UNLABELLED = "__ignore__"  # LabelMe's name for an area to ignore


def is_region(name: str) -> bool:
    return name == _UNLABELLED or is_background(name)


def drop_regions(dataset: Dataset) -> None:
    """LabelMe's shapes for the background and for areas to ignore are no objects."""
    regions = {_UNLABELLED, "_background_"}
    dataset.use_classes([name for name in dataset.classes if name not in regions])


def paint_outlines(dataset: Dataset) -> None:
    """Give the classes mask values, with the background as 0, and count their pixels."""
    backgrounds = [name for name in dataset.classes if is_background(name)]
    things = [name for name in dataset.classes if not is_region(name)]
    if len(things) >= limits.MASK_CLASSES:
        raise DataError(
            f"The labels have {len(things):,} classes, and a segmentor takes "
            f"{limits.MASK_CLASSES - 1} beside the background. Choose some with --classes."
        )
    dataset.classes = [BACKGROUND, *things]
    dataset.coding = MaskCoding(list(range(len(things) + 1)), [IGNORED_LABEL])
    for sample in dataset.samples:
        for instance in sample.instances:
            instance.name = BACKGROUND if instance.name in backgrounds else instance.name
        if dataset.layout != Layout.LABELME:  # in which later shapes cover earlier ones
            sample.instances = sorted(sample.instances, key=lambda each: -each.area)
        sample.mask_pixels = pixels_by_class(labels_of(dataset, sample), dataset.classes)
    order = "in their order" if dataset.layout == Layout.LABELME else "small ones over large ones"
    dataset.findings.decide("Masks", f"painted from the outlines, {order}; the rest is background")


def strokes_of(dataset: Dataset, sample: Sample) -> list[dict[str, Any]]:
    """What a list holds for ``paint``: the value and the COCO segmentation of each outline."""
    assert dataset.coding is not None
    value_of = dict(zip(dataset.classes, dataset.coding.values, strict=True))
    return [
        {
            "value": value_of.get(each.name, IGNORED_LABEL),
            "segmentation": shapes.as_coco(each.outline or shapes.outline_of(each.box)),
        }
        for each in sample.instances
    ]


def paint(
    strokes: Iterable[dict[str, Any]], shape: tuple[int, int], coding: MaskCoding
) -> np.ndarray:
    """Labels from 0, with 255 for the pixels to ignore."""
    label_of = {value: label for label, value in enumerate(coding.values)}
    labels = np.full(shape, label_of.get(0, IGNORED_LABEL), np.uint8)
    for stroke in strokes:
        outline = shapes.from_coco(stroke["segmentation"])
        shapes.fill(labels, outline, label_of.get(stroke["value"], IGNORED_LABEL))
    return labels


def labels_of(dataset: Dataset, sample: Sample) -> np.ndarray:
    assert dataset.coding is not None
    shape = sample.header.height, sample.header.width
    return paint(strokes_of(dataset, sample), shape, dataset.coding)


def pixels_by_class(labels: np.ndarray, classes: Sequence[str]) -> dict[str, int]:
    runs = (runs_in(labels[rows]) for rows in strips(labels))
    counts = [np.bincount(codes[which], lengths, 256) for codes, which, lengths in runs]
    totals = np.sum(counts, axis=0).astype(int).tolist()
    return {name: total for name, total in zip(classes, totals, strict=False) if total}
