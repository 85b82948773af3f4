"""Images with masks, of classes or of objects."""

from collections import Counter
from typing import NamedTuple

from mmswin.data import names
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import Listing, where
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import Header, read_header
from mmswin.data.layouts import conventions, instance_masks, pairing, turns
from mmswin.data.layouts.instance_masks import Evidence
from mmswin.data.layouts.mask_census import Census, take_census
from mmswin.data.layouts.mask_classes import Clues, decide_classes, parse_ignored
from mmswin.data.layouts.mask_files import Sides
from mmswin.data.layouts.plain_names import means_unlabelled
from mmswin.data.layouts.split_lists import find_splits
from mmswin.data.masks import IGNORED_LABEL, code_of
from mmswin.data.options import DrawnOn, Layout, ReadOptions, Task, WrongSizes
from mmswin.data.scanning import scan, threads_for
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import listed, shown


class _Masks(NamedTuple):
    dataset: Dataset
    census: dict[str, Census]


def read(
    listing: Listing,
    sides: Sides,
    options: ReadOptions,
    findings: Findings,
    task: Task | None,
    known: Clues | None,
) -> Dataset | None:
    """``known`` is what a trained model expects, for masks that do not name their own classes."""
    series = pairing.find_series(listing, sides, options)
    if not series:
        return None
    wants_objects = options.layout == Layout.INSTANCES or (
        task == Task.DETECTION and not options.layout
    )
    chosen = pairing.choose(series, wants_objects)
    pairs = {image: chosen.pairs[image] for image in sides.images if image in chosen.pairs}
    findings.decide("Layout", f"images in {where(pairs)}, with masks in {where(pairs.values())}")
    pairing.report_strays(listing, sides, series, chosen, findings)
    masks = _open(listing, pairs, options, findings)
    if not masks.census:
        return masks.dataset
    clues = _clues(listing, options, masks.census, known, findings)
    if not _holds_objects(masks, chosen, clues, options, task):
        return _with_classes(masks, clues, known)

    classes = None
    if chosen.is_instances and not (others := pairing.choose(series)).is_instances:
        both = _open(listing, others.pairs, ReadOptions(drawn_on=options.drawn_on), Findings())
        classes = _with_classes(
            both, _clues(listing, ReadOptions(), both.census, None, findings), None
        )
    return _with_objects(masks.dataset, clues, options, classes)


def _open(
    listing: Listing, pairs: dict[str, str], options: ReadOptions, findings: Findings
) -> _Masks:
    splits = find_splits(listing, pairs, "Segmentation", findings)
    headers = scan(listing.root, splits, read_header, findings)
    files = [pairs[image] for image in headers]
    census = scan(listing.root, files, take_census, findings, threads=threads_for(headers.values()))
    headers = {image: header for image, header in headers.items() if pairs[image] in census}
    proven = {
        image: _drawn_on(census[pairs[image]].header, header)
        for image, header in headers.items()
        if header.orientation != 1
    }
    drawn_on = turns.settle(proven, len(headers), options.drawn_on, findings)

    dataset = Dataset(listing.root, Layout.MASKS, [], [], findings)
    for image, header in headers.items():
        mask, answer = pairs[image], drawn_on.get(image, DrawnOn.UPRIGHT)
        turn = header.orientation if answer == DrawnOn.STORED else 1
        if answer and _fits(mask, census[mask].header, turn, header, options, findings):
            sample = Sample(image, header, splits[image], mask=mask, label_orientation=turn)
            dataset.samples.append(sample)
    return _Masks(dataset, {str(each.mask): census[str(each.mask)] for each in dataset.samples})


def _has_shape(width: int, height: int, image: Header) -> bool:
    """Within the rounding of a resize."""
    slack = max(width, height, image.width, image.height)
    return abs(width * image.height - height * image.width) <= slack


def _drawn_on(mask: Header, image: Header) -> DrawnOn | None:
    """What the mask proves about a turned photo. One with a rotation of its own is turned by it."""
    if mask.orientation != 1:
        return DrawnOn.UPRIGHT
    if image.orientation < 5 or image.width == image.height:
        return None
    if (mask.width > mask.height) == (image.width > image.height):
        return DrawnOn.UPRIGHT
    return DrawnOn.STORED if _has_shape(mask.height, mask.width, image) else DrawnOn.UPRIGHT


def _fits(
    file: str, mask: Header, turn: int, image: Header, options: ReadOptions, findings: Findings
) -> bool:
    size = (mask.height, mask.width) if turn >= 5 else (mask.width, mask.height)
    if size == (image.width, image.height):
        return True
    fits = _has_shape(*size, image) or options.wrong_sizes == WrongSizes.RESCALE
    sizes = f"{mask.width}x{mask.height} pixels, and its image {image.width}x{image.height}"
    findings.add(Fault.MASK_RESIZED if fits else Fault.WRONG_SIZE, file, sizes)
    return fits


def _clues(
    listing: Listing,
    options: ReadOptions,
    census: dict[str, Census],
    known: Clues | None,
    findings: Findings,
) -> Clues:
    usual = conventions.clues_of(next(iter(census), ""), _highest(census))
    if options.classes:
        clues = Clues(names.given_names(options.classes, listing.root), "--classes")
    else:
        clues = _listed_names(listing, findings) or known or usual
    convention = "ADE20K" if "objectinfo150" in clues.source.lower() else usual.convention
    ignored = clues.ignored if options.ignore is None else parse_ignored(str(options.ignore))
    trusts_files = options.ignore is None
    return clues._replace(ignored=ignored, convention=convention, heeds_no_data=trusts_files)


def _highest(census: dict[str, Census]) -> int:
    return max((int(mask.values.codes[-1]) for mask in census.values()), default=0)


def _listed_names(listing: Listing, findings: Findings) -> Clues | None:
    """A list that gives each name's value outranks a plain one. Equals must agree."""
    legends = {}
    for file in names.name_files(listing):
        try:
            legends[file] = names.read_names(listing.root / file)
        except DataError as error:
            if names.is_surely_names(file):
                raise
            findings.add(Fault.UNUSED_NAMES, file, getattr(error, "reason", "it is no such list"))
    if not legends:
        return None
    by_value = {file: legend for file, legend in legends.items() if isinstance(legend, dict)}
    (source, legend), *others = (by_value or legends).items()
    for other, rival in others:
        ours, theirs = names.by_value(legend), names.by_value(rival)
        if any(
            theirs.get(value, name).casefold() != name.casefold() for value, name in ours.items()
        ):
            raise DataError(
                f"{shown(source)} has {names.spelled(ours)}, and {shown(other)} has "
                f"{names.spelled(theirs)}. Choose one with --classes FILE."
            )
        if isinstance(legend, dict) and isinstance(rival, dict):
            legend = legend | {value: name for value, name in rival.items() if value not in legend}
    return Clues(legend, shown(source))


def _holds_objects(
    masks: _Masks, series: pairing.Series, clues: Clues, options: ReadOptions, task: Task | None
) -> bool:
    if options.layout:
        return options.layout == Layout.INSTANCES
    if series.is_instances and series.words & {"instanceids", "segmentation"}:
        return True  # Cityscapes' and VOC's
    most = max(len(mask.values.codes) for mask in masks.census.values())
    if clues.convention or (clues.legend and len(clues.legend) + 1 >= most > 2):
        return False
    evidence = instance_masks.evidence_in(masks.dataset.root, masks.census)
    if evidence == Evidence.NONE and not series.is_instances:
        return False
    is_named_too = series.is_instances and evidence != Evidence.NONE
    if evidence == Evidence.PROVEN or is_named_too or task == Task.DETECTION:
        return True
    file = max(masks.census, key=lambda file: len(masks.census[file].values.codes))
    raise DataError(
        f"The masks' values, such as {listed(masks.census[file].values.codes.tolist(), 8)} in "
        f"{shown(file)}, could be classes (--layout masks), or could number the objects of each "
        "image (--layout instances). Say which."
    )


def _with_classes(masks: _Masks, clues: Clues, known: Clues | None) -> Dataset:
    dataset, census = masks
    if not census:
        return dataset
    # A list that leaves its values open means what it meant when the model learned from it.
    if known and isinstance(known.legend, dict) and isinstance(clues.legend, list):
        learned = [name for name in known.legend.values() if name in clues.legend]
        others = (name for name in clues.legend if name not in learned)
        if learned == [n for n in clues.legend if n in learned] and all(
            map(means_unlabelled, others)
        ):
            clues = known._replace(
                ignored=known.ignored if clues.ignored is None else clues.ignored,
                heeds_no_data=clues.heeds_no_data,
            )
    dataset.classes, coding = decide_classes(census, clues, dataset.findings)
    dataset.coding = coding
    for sample in dataset.samples:
        own = census[str(sample.mask)]
        labels = coding.labels_of(own.codes(coding.by_colour), str(sample.mask))
        amounts: Counter[str] = Counter()
        for label, count in zip(labels.tolist(), own.pixels.tolist(), strict=True):
            if label != IGNORED_LABEL:
                amounts[dataset.classes[label]] += count
        sample.mask_pixels = amounts
    return dataset


def _with_objects(
    dataset: Dataset, clues: Clues, options: ReadOptions, classes: Dataset | None
) -> Dataset:
    legend = names.by_value(clues.legend or {})
    given = [each for each in dict.fromkeys(legend.values()) if not names.is_background(each)]
    if len(given) > 1 and options.classes and not classes:
        raise ArgumentError(f"Instance masks have one class, and --classes names {listed(given)}.")
    name = given[0] if len(given) == 1 else instance_masks.DEFAULT_NAME
    ignored = list(map(code_of, parse_ignored(str(options.ignore or "none"))))
    dataset.layout = Layout.INSTANCES
    instance_masks.use_objects(dataset, name, ignored, classes)
    named = (
        "of the class that its other mask gives" if classes else f"called {shown(name)} (--classes)"
    )
    dataset.findings.decide("Mask values", f"each marks one object (--layout masks), {named}")
    return dataset
