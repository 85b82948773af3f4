"""COCO's JSON, as COCO, CVAT, Roboflow and Label Studio write it."""

import posixpath
from typing import Any

from mmswin.data.dataset import Dataset, Instance, Sample
from mmswin.data.files import Listing, split_named
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts import labelme
from mmswin.data.layouts.coco_images import ImageFinder
from mmswin.data.layouts.coco_json import CocoFile, key_of, parse
from mmswin.data.layouts.coco_objects import is_brush_mask, parse_instance
from mmswin.data.layouts.objects import Annotated, as_dataset, stated_size
from mmswin.data.options import SPLITS, UNSPLIT, Layout, ReadOptions
from mmswin.data.shapes import Runs
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

# COCO's own folder has these beside its instances.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_Entry = dict[str, Any]


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    files = _annotation_files(listing, options, findings)
    if not files:
        return None
    findings.decide("Layout", f"COCO JSON, in {listed(files)}")
    finder = ImageFinder(listing)
    images: list[Annotated] = []
    brushed: list[Instance] = []
    category_ids: dict[str, object] = {}
    for file in list(files):
        coco = files.pop(file)
        images += _images(file, _split_of(file, listing), coco, finder, listing, brushed, findings)
        used_ids = {key_of(e.get("category_id")) for e in coco.annotations if isinstance(e, dict)}
        # Roboflow's parent category may have the name of a real one.
        used_names = {name for key, name in coco.names.items() if key in used_ids}
        for key, name in coco.names.items():
            if key in used_ids or name not in used_names:
                category_ids.setdefault(name, key)
    if options.crowds is None:
        _settle_crowds(images, brushed, findings)
    dataset = as_dataset(listing, Layout.COCO, images, category_ids, options, findings)
    _report_repeated_images(dataset)
    return dataset


def _split_of(json_file: str, listing: Listing) -> str:
    return listing.given_split(json_file) or split_named(json_file)


def _annotation_files(
    listing: Listing, options: ReadOptions, findings: Findings
) -> dict[str, CocoFile]:
    """The files to use, the training set's first."""
    per_image = set(() if options.annotations else labelme.find(listing, ReadOptions()))
    names = list(listing.named.get("annotations", ())) or [
        file
        for file in listing.ending_in(".json")
        if file not in per_image and not posixpath.basename(file).startswith(_OTHER_TASKS)
    ]
    order = (*SPLITS[:1], UNSPLIT, *SPLITS[1:])
    files: dict[str, CocoFile] = {}
    has_training_file = False
    for name in sorted(names, key=lambda name: order.index(_split_of(name, listing))):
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
            has_training_file |= _split_of(name, listing) == "train"
    return files


def _images(
    json_file: str,
    split: str,
    coco: CocoFile,
    finder: ImageFinder,
    listing: Listing,
    brushed: list[Instance],
    findings: Findings,
) -> list[Annotated]:
    """CVAT's masks among the crowds are added to ``brushed``."""
    entries = _images_by_id(json_file, coco, findings)
    instances = _instances_by_image(json_file, coco, entries, brushed, findings)
    _require_coco_boxes(json_file, entries, instances)
    files = finder.find([entry["file_name"] for entry in entries.values()], json_file, split)
    images = []
    for (key, entry), file in zip(entries.items(), files, strict=True):
        if file is None:
            findings.add(Fault.MISSING_IMAGE, entry["file_name"], f"named in {shown(json_file)}")
        else:
            own_split = listing.given_split(file) or split or listing.split_of(file)
            images.append(Annotated(file, own_split, instances[key], _size(entry), id=key))
    return images


def _size(entry: _Entry) -> tuple[int, int] | None:
    return stated_size(entry.get("width"), entry.get("height"))


def _settle_crowds(images: list[Annotated], brushed: list[Instance], findings: Findings) -> None:
    """COCO's crowds stand beside single objects of their class. Other tools so mark any mask."""
    for instance in brushed:
        instance.is_crowd = False
    if brushed:
        story = "are single objects, although CVAT marks them iscrowd (--crowds)"
        findings.decide("Brush masks", f"{len(brushed):,} {story}")
    lone = []
    for image in images:
        if crowds := [each for each in image.instances if each.is_crowd]:
            single = {each.name for each in image.instances if not each.is_crowd}
            masks = (each for each in crowds if isinstance(each.outline, Runs))
            lone += [image.file for each in masks if each.name not in single]
    count = sum(len(image.instances) for image in images)
    if len(lone) >= max(min(3, count), count / 10, 1):
        raise DataError(
            f"{len(lone):,} of the {count:,} objects, as in {shown(lone[0])}, are run-length masks "
            "with iscrowd: 1 and no single object of their class beside them. If they are crowds, "
            "which are neither learned nor scored, pass --crowds ignore. If the labelling tool "
            "marks every mask so, pass --crowds train."
        )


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
    json_file: str,
    coco: CocoFile,
    images: dict[int | str, _Entry],
    brushed: list[Instance],
    findings: Findings,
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
            instances[image].append(instance := parse_instance(fields, coco.names[category]))
            if instance.is_crowd and is_brush_mask(fields, instance):
                brushed.append(instance)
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
        width, height = _size(images[key]) or (0, 0)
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
