"""From a folder to a checked and split data set, whatever its layout."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmswin.data import painting
from mmswin.data.bands import BandReader
from mmswin.data.dataset import Dataset
from mmswin.data.files import folded, list_files
from mmswin.data.findings import ERROR, Fault
from mmswin.data.gaps import leave_out_gaps
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.names import given_names
from mmswin.data.options import Layout, ReadOptions, Task
from mmswin.data.recognition import recognise
from mmswin.data.splitting import complete_split
from mmswin.errors import ArgumentError, DataError, did_you_mean
from mmswin.wording import counted, listed, shown

_MANY_OBJECTS = 500_000


class OtherTaskError(DataError):
    """The folder is a data set, but its labels do not teach the task that was asked for."""

    def __init__(self, dataset: Dataset, task: Task) -> None:
        detail = ""
        if (dataset.task, task) == (Task.DETECTION, Task.SEGMENTATION):
            detail = ", in which most objects have no outline"
        elif (dataset.task, task) == (Task.SEGMENTATION, Task.DETECTION):
            detail = (
                ", whose values look like classes; if each is an object, pass --layout instances"
            )
        super().__init__(f"{shown(dataset.root)} holds {dataset.layout.description}{detail}.")
        self.found = dataset.task


def read_dataset(
    folder: str | Path,
    options: ReadOptions | None = None,
    task: Task | None = None,
    *,
    known: Clues | None = None,
    split: bool = True,
) -> Dataset:
    """Problems with single files are in the result's ``findings``; any other is raised.

    Args:
        task: What the labels must teach. By default, what they teach as they are.
        known: What mask values meant in training, for masks that do not name their own classes.
        split: Whether to hold out validation images, if the folder does not.
    """
    options = options or ReadOptions()
    listing = list_files(folder)
    listing.follow(options)
    with _without_collection():
        dataset = recognise(listing, options, task, known)
    is_painted = (dataset.task, task) == (Task.DETECTION, Task.SEGMENTATION)
    if (
        dataset.samples
        and task not in (None, dataset.task)
        and not (is_painted and _has_outlines(dataset))
    ):
        raise OtherTaskError(dataset, task)
    if dataset.layout == Layout.LABELME and not is_painted:
        painting.drop_regions(dataset)
    if options.classes and dataset.layout != Layout.MASKS and dataset.samples:
        _choose_classes(dataset, options.classes, is_painted)
    if dataset.samples and not dataset.findings.count(ERROR):
        _require_labels(dataset)
    _choose_bands(dataset, options.band_numbers())
    _drop_unlabelled_tests(dataset)
    if is_painted:
        painting.paint_outlines(dataset)
    leave_out_gaps(dataset)
    if dataset.layout.task == Task.DETECTION:
        _report_missing_objects(dataset)
    if dataset.samples and split:
        complete_split(dataset, options)
        _report_unlabelled_parts(dataset)
    _report_alike_names(dataset)
    return dataset


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector would walk millions of new objects again and again, and none has a cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()  # each later walk would take seconds; they are still freed with their owner
        if was_enabled:
            gc.enable()


def _has_outlines(dataset: Dataset) -> bool:
    """Among LabelMe's polygons, a rectangle is a shape like any other."""
    outlines = (each.outline for sample in dataset.samples for each in sample.instances)
    return any(outlines) if dataset.layout == Layout.LABELME else dataset.has_instance_masks()


def _drop_unlabelled_tests(dataset: Dataset) -> None:
    """A benchmark keeps the labels of its test images to itself, and ships blank ones."""
    tests = dataset.split("test")
    if 0 < len(tests) < len(dataset.samples) and not any(sample.amounts() for sample in tests):
        dataset.samples = [sample for sample in dataset.samples if sample.split != "test"]
        dataset.findings.decide(
            "Left out", f"{counted(len(tests), 'test image')}, none with a label"
        )


def _require_labels(dataset: Dataset) -> None:
    if not any(sample.amounts() for sample in dataset.samples):
        lines = [f"No image of {shown(dataset.root)} has a usable label. Export the labels again."]
        raise DataError("\n".join([*lines, *dataset.findings.describe_problems("warning")]))


def _choose_classes(dataset: Dataset, given: Any, is_painted: bool) -> None:
    legend = given_names(given, dataset.root)
    names = list(dict.fromkeys(legend.values() if isinstance(legend, dict) else legend))
    present = [*dataset.classes, *dataset.category_ids]
    if is_painted or dataset.layout in (Layout.LABELME, Layout.INSTANCES):
        regions = [name for name in present if painting.is_region(name)] * is_painted
        names = [name for name in names if not painting.is_region(name)] + regions
    if unknown := [name for name in names if name not in present]:
        raise ArgumentError(
            f"--classes names {listed(unknown)}, but the data has {listed(dataset.classes, 10)}."
            + shown(did_you_mean(unknown[0], present))
        )
    if dropped := [name for name in dataset.classes if name not in names]:
        dataset.findings.decide("Left out", f"{listed(dropped)}, which --classes does not name")
    dataset.use_classes(names)


def _choose_bands(dataset: Dataset, bands: list[int] | None) -> None:
    """Grey and colour mix, as three channels. Any other odd one out is an error."""
    kinds = Counter(3 if s.header.bands == 1 else s.header.bands for s in dataset.samples)
    dataset.bands = bands
    dataset.channels = len(bands) if bands else max(kinds, key=kinds.__getitem__, default=3)
    require_bands(dataset, BandReader(dataset.channels, bands))


def require_bands(dataset: Dataset, reader: BandReader) -> None:
    """Leave out, as errors, the images that cannot give a reader's channels."""
    samples, dataset.samples = dataset.samples, []
    for sample in samples:
        if reason := reader.misfit(sample.header):
            dataset.findings.add(Fault.BANDS_DIFFER, sample.file, reason)
        else:
            dataset.samples.append(sample)


def _report_unlabelled_parts(dataset: Dataset) -> None:
    trained = {name for sample in dataset.split("train") for name in sample.amounts()}
    for name in dataset.classes:
        if name not in trained:
            dataset.findings.add(Fault.UNTRAINED_CLASS, name)
    if (held_out := dataset.split("val")) and not any(map(dataset.teaches, held_out)):
        dataset.findings.add(Fault.NOTHING_TO_SCORE, "val")


def _report_alike_names(dataset: Dataset) -> None:
    spellings = defaultdict(list)
    for name in dataset.classes:
        spellings[folded(name)].append(name)
    for first, *others in spellings.values():
        if others:
            dataset.findings.add(Fault.ALIKE_NAMES, first, f"and {listed(others)}")


def _report_missing_objects(dataset: Dataset) -> None:
    has_masks = dataset.has_instance_masks()
    for sample in dataset.samples:
        if not sample.instances:
            dataset.findings.add(Fault.NO_OBJECTS, sample.file)
        elif has_masks and (bare := [each.name for each in sample.instances if not each.outline]):
            dataset.findings.add(Fault.NO_MASK, sample.file, listed(bare))
