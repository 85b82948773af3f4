"""Finding a folder's layout. Each needs evidence, and two that disagree need the user's word."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import Listing, image_stem
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts import coco, dota, folders, labelme, one_hot, pairs, voc, yolo
from mmswin.data.layouts.mask_census import look_like_masks
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.layouts.mask_files import Sides, are_alike, find_sides
from mmswin.data.layouts.pairing import find_series
from mmswin.data.options import PATH_FLAGS, Layout, ReadOptions, Task, flag
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import counted, first_line, listed, shown

_PER_IMAGE = {Layout.YOLO: yolo, Layout.VOC: voc, Layout.LABELME: labelme, Layout.DOTA: dota}
# The layouts of a group are rivals. One reader takes both kinds of mask.
_OBJECTS = (Layout.COCO, *_PER_IMAGE)
_MASKS = (Layout.MASKS, Layout.INSTANCES)
_CLASSES = (Layout.FOLDERS, Layout.CSV)
_ORDER = {
    Task.DETECTION: (_OBJECTS, _MASKS, _CLASSES),
    Task.SEGMENTATION: (_MASKS, _OBJECTS, _CLASSES),
    Task.CLASSIFICATION: (_CLASSES, _OBJECTS, _MASKS),
}
_ANNOTATIONS = {".yaml": Layout.YOLO, ".yml": Layout.YOLO, ".csv": Layout.CSV, ".tsv": Layout.CSV}
_CHOOSING = ("layout", "crowds", "mask_suffix", "ignore", *PATH_FLAGS)
_ROUNDING = 2  # pixels by which converting between formats may move a box


def recognise(
    listing: Listing, options: ReadOptions, task: Task | None, known: Clues | None
) -> Dataset:
    """The labels for the task if the folder has any, or else the first that it has."""
    reader = _Reader(listing, options, task, known)
    allowed = _allowed(options, task)
    if task:
        groups = _ORDER[task]
    else:
        has_coco = Layout.COCO in allowed and reader.has(Layout.COCO)
        groups = _ORDER[Task.DETECTION if has_coco else Task.SEGMENTATION]
    for group in groups:
        if dataset := reader.best([layout for layout in group if layout in allowed]):
            if task is None and not options.layout and group == _MASKS:
                reader.mention_others(dataset)
            return dataset
    raise DataError(reader.why_none(allowed))


def _allowed(options: ReadOptions, task: Task | None) -> set[Layout]:
    """The layouts that every flag suits."""
    suffixes = (PurePosixPath(path).suffix.lower() for _, path in options.paths("annotations"))
    suits: dict[str, Iterable[Layout]] = {
        "layout": [Layout(options.layout)] if options.layout else [],
        "annotations": {_ANNOTATIONS.get(suffix, Layout.COCO) for suffix in suffixes},
        "label_dir": _PER_IMAGE,
        "crowds": _OBJECTS,
        **dict.fromkeys(("mask_dir", "mask_suffix", "ignore"), _MASKS),
    }
    allowed = {
        each
        for each in Layout
        if task is None or (each in _CLASSES) == (task == Task.CLASSIFICATION)
    }
    given = [name for name in suits if getattr(options, name) is not None]
    for name in given:
        if not (allowed := allowed.intersection(suits[name])):
            kinds = listed(layout.description for layout in suits[name])
            raise ArgumentError(f"{flag(name)} is only for {kinds}. Leave it out.")
    return allowed if given else set(Layout)


class _Reader:
    """Reads each layout at most once."""

    def __init__(
        self, listing: Listing, options: ReadOptions, task: Task | None, known: Clues | None
    ) -> None:
        self._listing, self._options, self._task, self._known = listing, options, task, known
        self._outcomes: dict[Layout, Dataset | DataError | None] = {}
        self._passed_over = Findings()

    @cached_property
    def _sides(self) -> Sides | None:
        return find_sides(self._listing, self._options)

    def has(self, layout: Layout) -> bool:
        return self._outcome(layout) is not None

    def _outcome(self, layout: Layout) -> Dataset | DataError | None:
        layout = Layout.MASKS if layout in _MASKS else layout
        if layout not in self._outcomes:
            findings = Findings()
            try:
                self._outcomes[layout] = self._read(layout, findings)
            except DataError as error:
                self._outcomes[layout] = error
            if self._outcomes[layout] is None:
                self._passed_over.problems += findings.problems
        return self._outcomes[layout]

    def _read(self, layout: Layout, findings: Findings) -> Dataset | None:
        listing, options = self._listing, self._options
        if layout == Layout.FOLDERS:
            masks = self._sides.masks if self._sides and self._sides.is_proven else []
            return folders.read(listing, options, findings, () if options.layout else masks)
        if layout != Layout.MASKS:
            readers = {Layout.COCO: coco, Layout.CSV: one_hot, **_PER_IMAGE}
            return readers[layout].read(listing, options, findings)
        if self._sides is None:
            return None
        if not self._sides.is_proven and self._task is None and self._may_be_classes(self._sides):
            if are_alike(listing.root, self._sides):
                return None
            raise DataError(
                f"{shown(self._sides.masks[0])} and its like could be the masks of "
                f"{shown(self._sides.images[0])} and its like (--layout masks), or their folders "
                "could be classes (--layout folders). Say which."
            )
        try:
            return pairs.read(listing, self._sides, options, findings, self._task, self._known)
        except DataError:
            # Converters leave photos with the labels drawn on, in folders named as for masks.
            is_open = options.given().keys().isdisjoint(_CHOOSING)
            if (
                is_open
                and not look_like_masks(listing.root, self._sides.masks)
                and any(map(self.has, _OBJECTS))
            ):
                return None
            raise

    def _may_be_classes(self, sides: Sides) -> bool:
        with suppress(DataError):  # which says that the names match in several ways
            if not find_series(self._listing, sides, self._options):
                return False
        return self.has(Layout.FOLDERS)

    def best(self, layouts: list[Layout]) -> Dataset | None:
        """The one reading of a group. COCO files and class folders are made to be read first."""
        found = {each: outcome for each in layouts if (outcome := self._outcome(each))}
        if not found or layouts[0] in _MASKS:
            return _result(next(iter(found.values()), None))
        # Labels without their images are leftovers, if others have theirs.
        found = {
            layout: outcome
            for layout, outcome in found.items()
            if isinstance(outcome, DataError)
            or outcome.samples
            or outcome.findings.has(Fault.UNKNOWN_TURN)
        } or dict([next(iter(found.items()))])
        datasets = [outcome for outcome in found.values() if isinstance(outcome, Dataset)]
        if len(found) == 1 or not datasets:
            return _result(next(iter(found.values())))
        first = datasets[0]
        is_whole = len(_labelled(first)) >= 0.9 * max(len(_labelled(each)) for each in datasets)
        leads = first.layout in (Layout.COCO, Layout.FOLDERS) and is_whole
        best = first if leads else max(datasets, key=_richness)
        others = {layout: outcome for layout, outcome in found.items() if outcome is not best}
        differing = [each for each, outcome in others.items() if not _agree(best, outcome)]
        if differing and not leads:
            lines = [f"  --layout {each.value}: {_described(found[each])}" for each in found]
            start = f"{shown(self._listing.root)} has labels in several layouts, which differ."
            raise DataError("\n".join([f"{start} Choose one:", *lines]))
        for layout in differing:
            detail = f"{_described(found[layout])}; --layout {layout.value} reads these"
            best.findings.add(Fault.UNUSED_FILE, layout.description, detail)
        if same := [layout.description for layout in others if layout not in differing]:
            best.findings.decide("Also", f"{listed(same)}, with the same labels (--layout)")
        return best

    def mention_others(self, dataset: Dataset) -> None:
        for layout, reader in _PER_IMAGE.items():
            if reader.find(self._listing, self._options):
                story = f"{layout.description}, for detectors (--layout {layout.value})"
                dataset.findings.decide("Also", story)

    def why_none(self, allowed: set[Layout]) -> str:
        root = shown(self._listing.root)
        if allowed != set(Layout):
            wanted = listed(layout.description for layout in Layout if layout in allowed)
            with suppress(DataError):
                plain = Listing(self._listing.root, self._listing.images, self._listing.others)
                other = recognise(plain, ReadOptions(), None, None).layout.description
                given = listed(flag(name) for name in self._options.given() if name in _CHOOSING)
                return f"{root} holds {other}, not {wanted}. Check {given}."
        lines = [
            f"{root} has {counted(len(self._listing.images), 'image')}, and no labels in a known "
            f"layout: {'; '.join(each.description for each in Layout if each in allowed)}. If they "
            "lie in unusual places, name them with --annotations, --image-dir, --label-dir or "
            "--mask-dir. --layout reads them as one of these, and names what does not fit."
        ]
        if beside := folders.files_beside(self._listing):
            lines.append(
                f"{shown(beside[0])} and {len(beside) - 1:,} like it are in another format."
            )
        return "\n".join([*lines, *self._passed_over.describe_problems("warning")])


def _result(outcome: Dataset | DataError | None) -> Dataset | None:
    if isinstance(outcome, DataError):
        raise outcome
    return outcome


def _labelled(dataset: Dataset) -> dict[tuple[str, int], Sample]:
    """By name, since a converter may have copied the images."""
    seen: Counter[str] = Counter()
    found = {}
    for sample in dataset.samples:
        if sample.instances or sample.label is not None:
            seen[name := image_stem(sample.file)] += 1
            found[name, seen[name]] = sample
    return found


def _is_numbered(dataset: Dataset) -> bool:
    return all(name.isdigit() for name in dataset.classes)


def _richness(dataset: Dataset) -> tuple[bool, ...]:
    is_split = any(sample.split == "val" for sample in dataset.samples)
    return not _is_numbered(dataset), dataset.has_instance_masks(), is_split


def _agree(best: Dataset, other: Dataset | DataError) -> bool:
    """Whether the other says nothing that the best does not."""
    if isinstance(other, DataError):
        return False
    ours, theirs = _labelled(best), _labelled(other)
    if ours.keys() != theirs.keys():
        return False
    names = set()
    for key, one in ours.items():
        two = theirs[key]
        if (one.label, len(one.instances)) != (two.label, len(two.instances)):
            return False
        if two.split == "val" != one.split:
            return False
        if one.instances:
            left, right = (np.array([each.box for each in s.instances]) for s in (one, two))
            apart = np.abs(left[:, None] - right).max(-1)
            apart -= np.eye(len(apart)) / 2 * (apart <= _ROUNDING)  # of equals, the same place wins
            if apart.min(1).max() > _ROUNDING:
                return False
            matches = zip(one.instances, apart.argmin(1), strict=True)
            names |= {(each.name, two.instances[at].name) for each, at in matches}
    if _is_numbered(other):
        return len(names) == len({own for own, _ in names}) == len({id for _, id in names})
    return all(own == name for own, name in names)


def _described(outcome: Dataset | DataError) -> str:
    if isinstance(outcome, DataError):
        return f"cannot be read: {first_line(outcome)}"
    objects = sum(len(sample.instances) for sample in outcome.samples)
    held_out = len(outcome.split("val"))
    return (
        f"{counted(len(outcome.samples), 'image')}{f' ({held_out:,} val)' * bool(held_out)}, "
        f"{f'{objects:,} objects, ' * bool(objects)}classes {listed(outcome.classes)}"
    )
