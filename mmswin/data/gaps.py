"""Keeping a data set's pixels without data out of its counts and its labels."""

import os
from typing import NamedTuple

import numpy as np

from mmswin.data import painting
from mmswin.data.bands import read_gaps
from mmswin.data.dataset import Dataset, Instance, Sample
from mmswin.data.findings import Fault
from mmswin.data.masks import IGNORED_LABEL
from mmswin.data.names import BACKGROUND
from mmswin.data.no_data import lies_in_gaps
from mmswin.data.options import Layout
from mmswin.data.scanning import scan, threads_for
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown


class _Found(NamedTuple):
    share: float = 0  # of the image
    unseen: tuple[Instance, ...] = ()
    mask_pixels: dict[str, int] | None = None


def leave_out_gaps(dataset: Dataset) -> None:
    """Decodes the images that can have gaps, and no others."""
    marked = [sample for sample in dataset.samples if any(sample.header.marks)]
    by_path = {os.path.join(dataset.root, sample.file): sample for sample in marked}
    found = scan(
        dataset.root,
        (sample.file for sample in marked),
        lambda path: _search(dataset, by_path[path], path),
        dataset.findings,
        threads=threads_for(sample.header for sample in marked),
    )
    lost = {sample.file for sample in marked} - found.keys()
    labelled = {name for sample in marked for name in sample.mask_pixels}
    shares = []
    for sample in marked:
        share, unseen, mask_pixels = found.get(sample.file, _Found())
        if share == 1:
            dataset.findings.add(Fault.NO_DATA, sample.file)
            lost.add(sample.file)
        elif share:
            shares.append(share)
            sample.has_gaps = True
            if mask_pixels is not None:
                sample.mask_pixels = mask_pixels
            elif unseen:
                sample.instances = [each for each in sample.instances if each not in unseen]
                dataset.findings.add(Fault.UNSEEN, sample.file, listed(e.name for e in unseen))
    dataset.samples = [sample for sample in dataset.samples if sample.file not in lost]
    if shares:
        story = f"{np.mean(shares):.1%} of {counted(len(shares), 'image')}"
        if dataset.coding:
            story += ", neither counted, learned nor scored"
        dataset.findings.decide("No data", story)
    if dataset.layout == Layout.MASKS:
        _drop_fill_values(dataset, labelled)


def _search(dataset: Dataset, sample: Sample, path: str) -> _Found:
    gaps = read_gaps(path, dataset.bands)
    if gaps is None:
        return _Found()
    share = np.count_nonzero(gaps) / gaps.size
    if dataset.coding is None:
        return _Found(share, tuple(each for each in sample.instances if _is_unseen(each, gaps)))
    if sample.mask:
        file = dataset.root / sample.mask
        labels = dataset.coding.read_onto(gaps.shape, file, sample.label_orientation)
    else:
        labels = painting.labels_of(dataset, sample)
    labels[gaps] = IGNORED_LABEL
    return _Found(share, mask_pixels=painting.pixels_by_class(labels, dataset.classes))


def _is_unseen(instance: Instance, gaps: np.ndarray) -> bool:
    x, y, width, height = instance.box
    return lies_in_gaps((x, y, x + width, y + height), gaps)


def _drop_fill_values(dataset: Dataset, labelled: set[str]) -> None:
    """A value that nobody named, and that masks have only over gaps, is no class."""
    left = {name for sample in dataset.samples for name in sample.mask_pixels}
    values = dataset.coding.values if dataset.coding else []
    fills = {
        name: value
        for name, value in zip(dataset.classes, values, strict=True)
        if name in labelled - left and name in (str(value), BACKGROUND)
    }
    if fills and len(dataset.classes) - len(fills) < 2:
        raise DataError(
            f"The masks of {shown(dataset.root)} have {listed(fills.values())} only where the "
            "images are transparent or have no data, which leaves fewer than two classes to learn. "
            "Save the images without their alpha or no-data value."
        )
    if fills:
        dataset.use_classes([name for name in dataset.classes if name not in fills])
        story = f"{listed(fills.values())}, which the masks have only where there is no data"
        dataset.findings.decide("Ignored", story)
