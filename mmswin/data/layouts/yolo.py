"""YOLO's boxes and polygons, as Ultralytics, Darknet and labelling tools write them."""

import math
import posixpath
from collections import Counter
from contextlib import suppress
from functools import cache, partial

from mmswin.data.dataset import Dataset, Instance
from mmswin.data.documents import read_lines
from mmswin.data.files import Listing
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts import label_files, yolo_settings
from mmswin.data.layouts.label_files import Labels
from mmswin.data.layouts.objects import Annotated, as_dataset, outlined
from mmswin.data.layouts.split_lists import find_splits
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.shapes import polygons_of
from mmswin.wording import counted, shown

_REACH = 1  # how many widths a shape may lie outside its image; beyond that, these are pixels


def find(listing: Listing, options: ReadOptions) -> list[str]:
    return label_files.find(listing, options, ".txt", _is_yolo)


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    if not (files := find(listing, options)):
        return None
    settings = yolo_settings.find(listing)
    parse = partial(_parse, has_keypoints=any(each.has_keypoints for each in settings))
    pairs, contents = label_files.read_all(listing, Layout.YOLO, files, parse, findings)
    labels = pairs | _backgrounds(listing, pairs, findings)
    splits = yolo_settings.splits(listing, settings, labels, findings)
    if splits is None:
        label_files.report_unlabelled(listing, labels, findings)
        splits = find_splits(listing, labels, "Main", findings)

    ids = {int(each.name) for found in contents.values() for each in found.instances}
    legends = yolo_settings.Legends(listing, settings, ids, options, findings)
    legend_for = cache(legends.nearest)
    images = []
    for image, split in splits.items():
        if not (file := labels[image]):
            images.append(Annotated(image, split, []))
        elif file in contents:
            source, names = legend_for(posixpath.dirname(file))
            instances = _named(contents[file].instances, names, source, file, findings)
            images.append(Annotated(image, split, instances, in_fractions=True))
    return as_dataset(listing, Layout.YOLO, images, legends.declare(), options, findings)


def _numbers(line: str) -> list[float]:
    """Raises ValueError. Tools write 0,5 for 0.5 where the system's language does."""
    cells = line.split()
    if len(cells) < 5 or line.count(", ") > 3:
        return [float(cell) for cell in line.replace(",", " ").replace(";", " ").split()]
    return [float(cell) for cell in (line.replace(",", ".").split() if "," in line else cells)]


def _rows(path: str) -> list[tuple[int, str]]:
    return [(number, line) for number, line in read_lines(path) if not line.startswith("#")]


def _is_yolo(path: str) -> bool | None:
    rows = _rows(path)
    for _, line in rows[:10]:
        with suppress(ValueError):
            label, *numbers = _numbers(line)
            is_fraction = [0 < number < 1 for number in numbers[:4]]
            if len(numbers) >= 4 and label.is_integer() and max(numbers[:4]) <= 1 + _REACH:
                return any(is_fraction) or len(numbers) > 4
    return False if rows else None


def _parse(path: str, has_keypoints: bool) -> Labels:
    """Each object is named by its class's id, until the names are known."""
    labels = Labels([], [])
    for number, line in _rows(path):
        try:
            labels.instances.append(_instance(line, has_keypoints))
        except ValueError as error:
            labels.problems.append((Fault.BAD_RECORD, f"line {number}: {error}"))
    return labels


def _instance(line: str, has_keypoints: bool) -> Instance:
    try:
        label, *numbers = _numbers(line)
    except ValueError:
        raise ValueError(f"{shown(line)!r} is not a class's number and coordinates") from None
    numbers = numbers[:4] if has_keypoints else numbers
    if not label.is_integer() or label < 0:
        raise ValueError(f"its class {label:g} is no whole number from 0")
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(
            f"it has {counted(len(numbers), 'number')} after its class, where a box has 4 and a "
            "polygon has pairs; a confidence or track id must go, and keypoints need kpt_shape"
        )
    if not math.isfinite(sum(numbers)) or min(numbers) < -_REACH or max(numbers) > 1 + _REACH:
        raise ValueError("its coordinates are not fractions of the image, from 0 to 1")
    if len(numbers) > 4:
        return outlined(str(int(label)), polygons_of([numbers]))
    x, y, width, height = numbers
    box = x - width / 2, y - height / 2, width, height
    return Instance(str(int(label)), box, width * height, None)


def _backgrounds(listing: Listing, pairs: dict[str, str], findings: Findings) -> dict[str, str]:
    """YOLO lets an image without objects go without a file. If most do, labelling is unfinished."""
    images = listing.under("image_dir", listing.images)
    labelled, present = (Counter(map(posixpath.dirname, each)) for each in (pairs, images))
    finished = {folder for folder, count in labelled.items() if 2 * count >= present[folder]}
    found = [each for each in images if each not in pairs and posixpath.dirname(each) in finished]
    if found:
        story = f"{counted(len(found), 'image')} without a label file, taken to show no object"
        findings.decide("Backgrounds", story)
    return dict.fromkeys(found, "")


def _named(
    instances: list[Instance], names: dict[int, str], source: str, file: str, findings: Findings
) -> list[Instance]:
    named = []
    for instance in instances:
        if name := names.get(int(instance.name)):
            instance.name = name
            named.append(instance)
        else:
            ids = f"{min(names)} to {max(names)}"
            detail = f"it has the class {instance.name}, and {shown(source)} names {ids}"
            findings.add(Fault.BAD_RECORD, file, detail)
    return named
