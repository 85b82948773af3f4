"""From a folder to a checked and split data set, whatever its layout."""

import posixpath
from collections import Counter, defaultdict
from pathlib import Path

from mmswin.data.bands import BandReader
from mmswin.data.dataset import Dataset
from mmswin.data.files import Listing, folded, list_files
from mmswin.data.findings import ERROR, Fault, Findings
from mmswin.data.layouts import coco, folders, pairs
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.names import given_names
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.splitting import complete_split
from mmswin.errors import ArgumentError, DataError, did_you_mean
from mmswin.wording import counted, listed, shown

LAYOUT_NAMES = {
    Layout.COCO: "COCO JSON",
    Layout.MASKS: "images with masks",
    Layout.FOLDERS: "a folder of images for each class",
}
_FLAG_LAYOUTS = {
    "annotations": Layout.COCO,
    **dict.fromkeys(("mask_dir", "mask_suffix", "ignore"), Layout.MASKS),
}
_OTHER_FORMATS = {".txt": "YOLO's", ".xml": "VOC's XML", ".json": "LabelMe's"}


class OtherLayoutError(DataError):
    """The folder is a data set, but not of the layout that was asked for."""

    def __init__(self, root: Path, wanted: Layout, found: Layout) -> None:
        super().__init__(f"{shown(root)} holds {LAYOUT_NAMES[found]}, not {LAYOUT_NAMES[wanted]}.")
        self.found = found


def read_dataset(
    folder: str | Path,
    options: ReadOptions | None = None,
    layout: Layout | None = None,
    *,
    known: Clues | None = None,
    split: bool = True,
) -> Dataset:
    """Problems with single files are in the result's ``findings``; any other is raised.

    Args:
        layout: Which to read. By default, the first that the folder has.
        known: What mask values meant in training, for masks that do not name their own classes.
        split: Whether to hold out validation images, if the folder does not.
    """
    options = options or ReadOptions()
    listing = list_files(folder)
    dataset = _recognise(listing, options, _layout_asked_for(options, layout), known)
    if options.classes and dataset.layout != Layout.MASKS:
        _choose_classes(dataset, options.classes)
    if dataset.samples and not dataset.findings.count(ERROR):
        _require_labels(dataset)
    _choose_bands(dataset, options.band_numbers())
    if dataset.samples and split:
        complete_split(dataset, options)
        _report_untrained_classes(dataset)
    _report_alike_names(dataset)
    if dataset.layout == Layout.COCO:
        _report_missing_objects(dataset)
    return dataset


def _layout_asked_for(options: ReadOptions, layout: Layout | None) -> Layout | None:
    for name, needed in _FLAG_LAYOUTS.items():
        if getattr(options, name) is not None:
            if layout not in (None, needed):
                flag = name.replace("_", "-")
                raise ArgumentError(f"--{flag} is only for {LAYOUT_NAMES[needed]}. Leave it out.")
            layout = needed
    return layout


def _recognise(
    listing: Listing, options: ReadOptions, wanted: Layout | None, known: Clues | None
) -> Dataset:
    passed_over = Findings()
    for layout in sorted(Layout, key=lambda layout: layout != wanted):
        findings = Findings()
        if layout == Layout.MASKS:
            dataset = pairs.read(listing, options, findings, known)
        else:
            dataset = (coco if layout == Layout.COCO else folders).read(listing, options, findings)
        if dataset is None:
            passed_over.problems += findings.problems
        elif wanted not in (None, layout):
            raise OtherLayoutError(listing.root, wanted, layout)
        else:
            return dataset
    raise DataError(_why_unrecognised(listing, passed_over))


def _why_unrecognised(listing: Listing, passed_over: Findings) -> str:
    lines = [
        f"{shown(listing.root)} has {counted(len(listing.images), 'image')}, and no labels in a "
        f"known layout: {'; '.join(LAYOUT_NAMES.values())}. If they lie in unusual places, name "
        "them with --annotations, or --image-dir and --mask-dir."
    ]
    names = {posixpath.basename(file).rpartition(".")[0] for file in listing.images}
    split = (posixpath.splitext(posixpath.basename(file)) for file in listing.others)
    for suffix, _ in Counter(suffix for name, suffix in split if name in names).most_common(1):
        if kind := _OTHER_FORMATS.get(suffix.lower()):
            lines.append(f"The {suffix} files look like {kind} labels. Export them as COCO JSON.")
    return "\n".join([*lines, *passed_over.describe_problems("warning")])


def _require_labels(dataset: Dataset) -> None:
    if not any(sample.amounts() for sample in dataset.samples):
        lines = [f"No image of {shown(dataset.root)} has a usable label. Export the labels again."]
        raise DataError("\n".join([*lines, *dataset.findings.describe_problems("warning")]))


def _choose_classes(dataset: Dataset, text: str) -> None:
    names = given_names(text, dataset.root)
    if isinstance(names, dict):
        names = list(names.values())
    present = [*dataset.classes, *dataset.category_ids]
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


def _report_untrained_classes(dataset: Dataset) -> None:
    trained = {name for sample in dataset.split("train") for name in sample.amounts()}
    for name in dataset.classes:
        if name not in trained:
            dataset.findings.add(Fault.UNTRAINED_CLASS, name)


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
