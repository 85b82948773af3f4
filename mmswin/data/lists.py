"""Writing a split as the clean list that a run reads in place of the user's annotations."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from mmswin.data.dataset import Dataset, Instance, Sample
from mmswin.data.files import LISTS_FOLDER
from mmswin.data.options import Task
from mmswin.data.painting import strokes_of
from mmswin.data.shapes import as_coco, outline_of
from mmswin.errors import ArgumentError


def write_list(dataset: Dataset, samples: Sequence[Sample], name: str, work_dir: Path) -> Path:
    """The file is named by its content, so that no later run changes what an earlier one reads."""
    folder = work_dir.absolute() / LISTS_FOLDER
    partial = folder / f".{name}-{os.urandom(8).hex()}"  # every GPU's process writes one
    digest = hashlib.sha256()
    pieces = _coco(dataset, samples) if dataset.task == Task.DETECTION else _plain(dataset, samples)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            for piece in map(str.encode, pieces):
                digest.update(piece)
                file.write(piece)
        return partial.replace(folder / f"{name}-{digest.hexdigest()[:8]}.json")
    except OSError as error:
        raise ArgumentError(
            f"Cannot write into {folder}: {error.strerror}. Choose another --work-dir."
        ) from error


def _json(**tables: Any) -> Iterator[str]:
    """An object whose lists have an entry a line, without holding them whole."""
    for place, (key, table) in enumerate(tables.items()):
        yield f'{"," if place else "{"}\n"{key}": '
        if isinstance(table, dict):
            yield json.dumps(table)
            continue
        yield "["
        for index, entry in enumerate(table):
            yield f"{',' if index else ''}\n{json.dumps(entry)}"
        yield "\n]"
    yield "\n}\n"


def _plain(dataset: Dataset, samples: Sequence[Sample]) -> Iterator[str]:
    """mmengine's own annotation format."""
    labels = {name: label for label, name in enumerate(dataset.classes)}

    def entry(sample: Sample) -> dict[str, Any]:
        if sample.label is not None:
            return {"img_path": sample.file, "gt_label": labels[sample.label]}
        present = sorted(labels[name] for name in sample.mask_pixels if name in labels)
        image = {"img_path": sample.file, "labels": present}
        if sample.mask is None:
            return image | {"seg_outlines": strokes_of(dataset, sample)}
        turn = {"seg_map_orientation": sample.label_orientation}
        return (
            image | {"seg_map_path": sample.mask} | (turn if sample.label_orientation != 1 else {})
        )

    return _json(metainfo={"classes": dataset.classes}, data_list=map(entry, samples))


def _coco(dataset: Dataset, samples: Sequence[Sample]) -> Iterator[str]:
    """The user's ids are kept where mmdet can use them, so that results match the user's file."""
    ids: list[Any] = [dataset.category_ids.get(name) for name in dataset.classes]
    if not _are_numbers(ids) or any(first >= second for first, second in pairwise(ids)):
        ids = list(range(1, len(ids) + 1))
    category_ids = dict(zip(dataset.classes, ids, strict=True))
    image_ids = [sample.id for sample in samples]
    if not _are_numbers(image_ids) or len(set(image_ids)) < len(image_ids):
        image_ids = list(range(1, len(samples) + 1))
    numbered = list(zip(image_ids, samples, strict=True))
    objects = ((image, each) for image, sample in numbered for each in sample.instances)
    return _json(
        info={},
        categories=[{"id": id, "name": name} for name, id in category_ids.items()],
        images=(
            {"id": id, "file_name": s.file, "width": s.header.width, "height": s.header.height}
            for id, s in numbered
        ),
        # From 1: COCO's evaluation takes an id of 0 for "not matched".
        annotations=(
            {"id": id, "image_id": image, "category_id": category_ids[each.name], **_shape(each)}
            for id, (image, each) in enumerate(objects, start=1)
        ),
    )


def _are_numbers(ids: Sequence[object]) -> bool:
    return all(isinstance(id, int) and 0 <= id < 2**53 for id in ids)


def _shape(instance: Instance) -> dict[str, Any]:
    return {
        "bbox": instance.box,
        "area": instance.area,
        "iscrowd": int(instance.is_crowd),
        "segmentation": as_coco(instance.outline or outline_of(instance.box)),
    }
