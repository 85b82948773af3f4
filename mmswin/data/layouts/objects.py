"""From the objects of any format to samples: checked, and in the pixels of the upright image."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from operator import mul
from typing import Any

from mmswin.data import limits, shapes
from mmswin.data.dataset import Dataset, Instance, Sample
from mmswin.data.files import Listing, natural_order
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import Header, read_header
from mmswin.data.layouts import turns
from mmswin.data.options import Crowds, DrawnOn, Layout, ReadOptions, WrongSizes
from mmswin.data.scanning import scan
from mmswin.data.shapes import Move, Outline, Runs
from mmswin.errors import DataError
from mmswin.wording import listed, shown

Size = tuple[int, int]
_SLACK = 1.0  # pixels by which rounding may put a box outside its image


@dataclass(slots=True)
class Annotated:
    """One image's objects, as its annotations give them."""

    file: str
    split: str
    instances: list[Instance]
    size: Size | None = None  # that the annotations state
    id: object = None
    in_fractions: bool = False  # of the image's width and height
    drawn_on: DrawnOn | None = None  # where the labelling tool leaves no doubt


def stated_size(width: Any, height: Any) -> Size | None:
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def outlined(name: str, outline: Outline, is_crowd: bool = False) -> Instance:
    box = shapes.box_around(outline)
    return Instance(name, box, shapes.area_of(outline) or box[2] * box[3], outline, is_crowd)


def as_dataset(
    listing: Listing,
    layout: Layout,
    images: list[Annotated],
    declared: Mapping[str, object],
    options: ReadOptions,
    findings: Findings,
) -> Dataset:
    """``declared`` has the ids of the classes that the files list. Others follow by name."""
    headers = scan(listing.root, (image.file for image in images), read_header, findings)
    images = [image for image in images if image.file in headers]
    proven = {
        image.file: _drawn_on(image, headers[image.file], options)
        for image in images
        if headers[image.file].orientation != 1 and image.instances
    }
    drawn_on = turns.settle(proven, len(images), options.drawn_on, findings)
    samples = []
    for image in images:
        if answer := drawn_on.get(image.file, DrawnOn.UPRIGHT):
            header = headers[image.file]
            turn = header.orientation if answer == DrawnOn.STORED else 1
            if (fitted := _fit(image, header, turn, options.wrong_sizes, findings)) is not None:
                samples.append(
                    Sample(
                        image.file, header, image.split, image.id, fitted, label_orientation=turn
                    )
                )
    _use_crowds(samples, layout, options, findings)

    used = {instance.name for sample in samples for instance in sample.instances}
    if len(used) > limits.CLASSES:
        raise DataError(f"The labels have {len(used):,} classes; the limit is {limits.CLASSES:,}.")
    classes = [name for name in declared if name in used]
    classes += sorted(used - declared.keys(), key=natural_order)
    if (unused := [name for name in declared if name not in used]) and not options.classes:
        findings.decide("Unused", f"no class for {listed(unused)}, without objects (--classes)")
    return Dataset(listing.root, layout, classes, samples, findings, declared)


def _drawn_on(image: Annotated, header: Header, options: ReadOptions) -> DrawnOn | None:
    """What sizes and boxes prove about a turned photo."""
    upright, stored = (header.width, header.height), (header.height, header.width)
    if header.orientation < 5 or upright == stored or image.in_fractions:
        return None if options.drawn_on else image.drawn_on
    fits_upright, fits_stored = (_all_inside(image.instances, size) for size in (upright, stored))
    if fits_upright != fits_stored and image.size in (None, stored, upright):
        return DrawnOn.UPRIGHT if fits_upright or image.size == upright else DrawnOn.STORED
    if image.size is None or (options.drawn_on and image.size == stored):
        return None if options.drawn_on else image.drawn_on
    # Some tools state the stored size, although people drew on the upright picture.
    is_stored = (image.size[0] > image.size[1]) == (stored[0] > stored[1])
    is_trusted = options.wrong_sizes != WrongSizes.IGNORE
    return DrawnOn.STORED if is_stored and is_trusted else DrawnOn.UPRIGHT


def _fit(
    image: Annotated, header: Header, turn: int, wrong_sizes: str | None, findings: Findings
) -> list[Instance] | None:
    """The instances inside the image; None if there is no telling where they belong."""
    size = header.width, header.height
    drawn = size[::-1] if turn >= 5 else size
    known = (None, drawn, size[::-1] if header.orientation >= 5 else size)
    if image.size not in known and image.instances and wrong_sizes != WrongSizes.IGNORE:
        assert image.size is not None
        if wrong_sizes != WrongSizes.RESCALE:
            sizes = "{}x{} pixels, and its labels say {}x{}".format(*size, *image.size)
            findings.add(Fault.WRONG_SIZE, image.file, f"the file has {sizes}")
            return None
        drawn = image.size

    fitted = []
    for instance in image.instances:
        runs = instance.outline
        if isinstance(runs, Runs) and (runs.width, runs.height) != drawn:
            sizes = "{}x{} pixels, and the image {}x{}".format(runs.width, runs.height, *drawn)
            findings.add(Fault.BAD_RECORD, image.file, f"a run-length mask has {sizes}")
            continue
        if image.in_fractions:
            _scale(instance, drawn)
        if (drawn != size or turn != 1) and min(instance.box[2:]) > 0:
            move = Move(drawn, turn, size)
            instance.box, instance.area = move.box(instance.box), instance.area * move.area_ratio
            instance.outline = move.outline(instance.outline) if instance.outline else None
        if _clip(instance, size, image.file, findings):
            fitted.append(instance)
    return fitted


def _scale(instance: Instance, size: Size) -> None:
    (x, y, width, height), (across, down) = instance.box, size
    instance.box = x * across, y * down, width * across, height * down
    instance.area *= across * down
    if isinstance(instance.outline, list):
        instance.outline = [array("d", map(mul, each, cycle(size))) for each in instance.outline]


def _all_inside(instances: list[Instance], size: Size) -> bool:
    boxes = (instance.box for instance in instances)
    return all(x + w <= size[0] + _SLACK and y + h <= size[1] + _SLACK for x, y, w, h in boxes)


def _clip(instance: Instance, size: Size, file: str, findings: Findings) -> bool:
    """Whether anything is left."""
    x, y, width, height = instance.box
    beyond = max(-x, -y, x + width - size[0], y + height - size[1])
    if beyond <= 0 and width > 0 and height > 0:
        return True
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, size[0]), min(y + height, size[1])
    what = f"{shown(instance.name)} at [{x:g}, {y:g}, {width:g}, {height:g}]"
    if right <= left or bottom <= top:
        findings.add(Fault.NO_AREA, file, what)
        return False
    if beyond > _SLACK:
        findings.add(Fault.CLIPPED, file, what)
    instance.box = left, top, right - left, bottom - top
    return True


def _use_crowds(
    samples: list[Sample], layout: Layout, options: ReadOptions, findings: Findings
) -> None:
    crowds = [each for sample in samples for each in sample.instances if each.is_crowd]
    for instance in crowds if options.crowds == Crowds.TRAIN else ():
        instance.is_crowd = False
    if crowds:
        fate = (
            "train like any other" if options.crowds == Crowds.TRAIN else "are ignored by detectors"
        )
        topic = "Crowds" if layout == Layout.COCO else "Difficult"
        findings.decide(topic, f"{len(crowds):,} of the objects, which {fate} (--crowds)")
