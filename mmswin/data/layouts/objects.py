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
    turned = [
        (each, headers[each.file])
        for each in images
        if headers[each.file].orientation != 1 and each.instances
    ]
    # Some tools state the stored size, although people drew on the upright picture.
    is_misstated = any(
        _fits_only(image, header) == DrawnOn.UPRIGHT and image.size == header[1::-1]
        for image, header in turned
    )
    trusts_size = not (options.drawn_on or is_misstated or options.wrong_sizes == WrongSizes.IGNORE)
    proven = {
        image.file: _drawn_on(image, header, trusts_size, options) for image, header in turned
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


def _fits_only(image: Annotated, header: Header) -> DrawnOn | None:
    """The one way in which a photo with a quarter turn holds all of its boxes."""
    upright, stored = header[:2], header[1::-1]
    if header.orientation < 5 or image.in_fractions or image.size not in (None, upright, stored):
        return None
    fits = [_all_inside(image.instances, size) for size in (upright, stored)]
    return None if fits[0] == fits[1] else DrawnOn.UPRIGHT if fits[0] else DrawnOn.STORED


def _drawn_on(
    image: Annotated, header: Header, trusts_size: bool, options: ReadOptions
) -> DrawnOn | None:
    """What sizes, boxes or the tool prove about a turned photo."""
    by_size = None
    if image.size and header.orientation >= 5 and header.width != header.height:
        is_upright = (image.size[0] > image.size[1]) == (header.width > header.height)
        by_size = DrawnOn.UPRIGHT if is_upright else DrawnOn.STORED
    if by_size == DrawnOn.UPRIGHT:
        return by_size
    by_tool = None if options.drawn_on else image.drawn_on
    return _fits_only(image, header) or (by_size if trusts_size else None) or by_tool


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
