"""COCO's JSON, as COCO, CVAT, Roboflow and Label Studio write it."""

import gc
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmswin.data.dataset import SPLITS, UNSPLIT, Dataset, Instance, Sample
from mmswin.data.files import Listing, split_named
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import read_header
from mmswin.data.layouts.coco_images import ImageFinder
from mmswin.data.layouts.coco_json import CocoFile, key_of, parse
from mmswin.data.layouts.coco_objects import fit_to_image, parse_instance, stated_size
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.scanning import scan
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

# COCO's own folder has these beside its instances.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_MANY_OBJECTS = 500_000
_Entry = dict[str, Any]


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    with _without_collection():
        files = _annotation_files(listing, options, findings)
        if not files:
            return None
        findings.decide("Layout", f"COCO JSON, in {listed(files)}")
        given = options.image_dir
        finder = ImageFinder(
            listing.images_under(given, "--image-dir") if given else listing.images
        )
        dataset = Dataset(listing.root, Layout.COCO, [], [], findings)
        declared: dict[str, None] = {}
        category_ids: dict[str, object] = {}
        for file in list(files):
            coco = files.pop(file)
            dataset.samples += _samples(file, coco, finder, listing, options, findings)
            used_ids = {
                key_of(e.get("category_id")) for e in coco.annotations if isinstance(e, dict)
            }
            # Roboflow's parent category may have the name of a real one.
            used_names = {name for key, name in coco.names.items() if key in used_ids}
            for key, name in coco.names.items():
                if key in used_ids or name not in used_names:
                    category_ids.setdefault(name, key)
            declared |= dict.fromkeys(category_ids)
    used = {instance.name for sample in dataset.samples for instance in sample.instances}
    dataset.classes = [name for name in declared if name in used]
    dataset.category_ids = category_ids
    if (unused := [name for name in declared if name not in used]) and not options.classes:
        findings.decide("Unused", f"no class for {listed(unused)}, without objects (--classes)")
    _report_repeated_images(dataset)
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


def _annotation_files(
    listing: Listing, options: ReadOptions, findings: Findings
) -> dict[str, CocoFile]:
    """The files to use, the training set's first."""
    names = [listing.inside(file, "--annotations") for file in options.annotations or ()] or [
        file
        for file in listing.others
        if file.lower().endswith(".json") and not posixpath.basename(file).startswith(_OTHER_TASKS)
    ]
    order = (*SPLITS[:1], UNSPLIT, *SPLITS[1:])
    files: dict[str, CocoFile] = {}
    for name in sorted(names, key=lambda name: order.index(split_named(name))):
        has_training_file = any(split_named(file) == "train" for file in files)
        coco = parse(listing.root / name)
        if coco is None and options.annotations:
            raise DataError(f"{shown(name)} is not COCO JSON, with images and annotations.")
        if coco is None:
            findings.add(Fault.NOT_COCO, name)
        elif not coco.annotations and (files or len(names) > 1):
            findings.add(Fault.UNUSED_FILE, name, "it has no annotations")
        elif has_training_file and not split_named(name) and not options.annotations:
            findings.add(Fault.UNUSED_FILE, name, "its name gives no split, and another's does")
        else:
            files[name] = coco
    return files


def _samples(
    json_file: str,
    coco: CocoFile,
    finder: ImageFinder,
    listing: Listing,
    options: ReadOptions,
    findings: Findings,
) -> list[Sample]:
    images = _images_by_id(json_file, coco, findings)
    instances = _instances_by_image(json_file, coco, images, findings)
    _require_coco_boxes(json_file, images, instances)
    files = finder.find([entry["file_name"] for entry in images.values()], json_file)
    headers = scan(listing.root, filter(None, files), read_header, findings)
    samples = []
    for (key, entry), file in zip(images.items(), files, strict=True):
        if file is None:
            findings.add(Fault.MISSING_IMAGE, entry["file_name"], f"named in {shown(json_file)}")
        elif header := headers.get(file):
            fitted = fit_to_image(
                instances[key], stated_size(entry), file, header, options.wrong_sizes, findings
            )
            if fitted is not None:
                split = split_named(json_file) or split_named(posixpath.dirname(file))
                samples.append(Sample(file, header, split, id=key, instances=fitted))
    return samples


def _images_by_id(json_file: str, coco: CocoFile, findings: Findings) -> dict[int | str, _Entry]:
    images: dict[int | str, _Entry] = {}
    for entry in coco.images:
        fields = entry if isinstance(entry, dict) else {}
        if fields.get("id") is None or not isinstance(fields.get("file_name"), str):
            findings.add(Fault.BAD_RECORD, json_file, f"{shown(entry)} needs an id and a file_name")
        elif (first := images.setdefault(key_of(entry["id"]), entry))["file_name"] != entry[
            "file_name"
        ]:
            raise DataError(
                f"{shown(json_file)} gives the id {shown(entry['id'])} to both "
                f"{shown(first['file_name'])} and {shown(entry['file_name'])}, so its annotations "
                "could belong to either. Give each image its own id."
            )
    return images


def _instances_by_image(
    json_file: str, coco: CocoFile, images: dict[int | str, _Entry], findings: Findings
) -> dict[int | str, list[Instance]]:
    instances: dict[int | str, list[Instance]] = {key: [] for key in images}
    seen: set[int | str] = set()
    for entry in coco.annotations:
        fields = entry if isinstance(entry, dict) else {}
        image, category = key_of(fields.get("image_id")), key_of(fields.get("category_id"))
        try:
            if image not in images:
                raise ValueError(f"its image_id {shown(image)} is not among the images")
            if category not in coco.names:
                raise ValueError(f"its category_id {shown(category)} is not among the categories")
            instances[image].append(parse_instance(fields, coco.names[category]))
        except ValueError as error:
            where = f" of {shown(images[image]['file_name'])}" if image in images else ""
            detail = f"annotation {shown(fields.get('id'))}{where}: {error}"
            findings.add(Fault.BAD_RECORD, json_file, detail)
        if (given := fields.get("id")) is not None:
            if (key := key_of(given)) in seen:
                findings.add(Fault.REPEATED_ID, json_file, f"id {shown(key)}")
            seen.add(key)
    return instances


def _require_coco_boxes(
    json_file: str, images: dict[int | str, _Entry], instances: dict[int | str, list[Instance]]
) -> None:
    """Refuse the two other conventions that converters leave behind, which would train quietly."""
    count = outside = 0
    are_fractions = are_corners = True
    for key, found in instances.items():
        width, height = stated_size(images[key]) or (0, 0)
        for x, y, third, fourth in (instance.box for instance in found):
            count += third > 0
            outside += x + third > width + 1 or y + fourth > height + 1
            are_fractions &= max(x, y, third, fourth) <= 1
            are_corners &= x < third <= width + 1 and y < fourth <= height + 1
        if not are_fractions and not are_corners:
            return
    if (are_fractions and count) or (are_corners and outside >= max(3, count / 4)):
        form = "fractions of the image" if are_fractions else "[left, top, right, bottom]"
        raise DataError(
            f"The {counted(count, 'box')} of {shown(json_file)} look like {form}. COCO's are "
            "[left, top, width, height] in pixels. Convert them."
        )


def _report_repeated_images(dataset: Dataset) -> None:
    first: dict[str, Sample] = {}
    for sample in dataset.samples:
        if (other := first.setdefault(sample.file, sample)) is not sample:
            leak = f"in both {other.split or 'train'} and {sample.split}"
            detail = leak if other.split != sample.split else "choose one list with --annotations"
            dataset.findings.add(Fault.REPEATED_IMAGE, sample.file, detail)
