"""Masks in which each value marks one object, and not a class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from mmswin.data.dataset import Dataset, Instance, Sample
from mmswin.data.files import spread
from mmswin.data.images import upright
from mmswin.data.layouts.conventions import first_instance_id
from mmswin.data.layouts.mask_census import MOST_VALUES, Census
from mmswin.data.masks import IGNORED_LABEL, read_mask, runs_in
from mmswin.data.scanning import decoding_threads, scan
from mmswin.data.shapes import Runs, area_of

DEFAULT_NAME = "object"
_BORDER = 255  # VOC draws it around its objects


class Evidence(Enum):
    NONE = "none"
    DOUBTFUL = "doubtful"
    PROVEN = "proven"


def evidence_in(root: Path, masks: Mapping[str, Census]) -> Evidence:
    """Ids count 1, 2, 3 up to a number that varies, where classes come in any combination."""
    held = {
        file: [code for code in mask.values.codes.tolist() if code] for file, mask in masks.items()
    }
    held = {file: _without_border(codes) for file, codes in held.items() if codes}
    if not held or any(mask.header.format == "JPEG" for mask in masks.values()):
        return Evidence.NONE
    counting = [
        codes for codes in held.values() if len(codes) in (max(codes, default=0), MOST_VALUES - 1)
    ]
    lengths = {len(codes) for codes in counting if codes}
    if len(counting) >= 0.95 * len(held) and len(lengths) >= 3:
        fullest = spread([file for file, codes in held.items() if len(codes) >= 3], 8)
        is_sure = len(lengths) >= 5 and not _are_nested(root, fullest)
        return Evidence.PROVEN if is_sure else Evidence.DOUBTFUL
    # Other tools never use an id, or a colour, twice.
    holders = Counter(code for codes in held.values() for code in codes)
    is_unique = len(held) >= 4 and sum(count == 1 for count in holders.values()) >= 0.9 * len(
        holders
    )
    return Evidence.DOUBTFUL if is_unique and len(holders) >= 8 else Evidence.NONE


def _without_border(codes: list[int]) -> list[int]:
    is_apart = len(codes) > 1 and codes[-2] <= min(2 * len(codes), _BORDER - 2)
    return codes[:-1] if codes[-1] == _BORDER and is_apart else codes


def _are_nested(root: Path, files: Sequence[str]) -> bool:
    """Grades of one thing count up too, each inside the one before."""
    inside = []
    for file in files:
        boxes = [runs.box() for runs in runs_by_value(read_mask(root / file).codes).values()][1:]
        for (x, y, width, height), (left, top, across, down) in pairwise(boxes):
            inside.append(x <= left <= x + width - across and y <= top <= y + height - down)
    return 2 * sum(inside) > len(inside)


def runs_by_value(codes: np.ndarray) -> dict[int, Runs]:
    """In one pass, since a mask of cells has thousands of values."""
    distinct, which, lengths = runs_in(codes.T)
    ends, (height, width) = lengths.cumsum(), codes.shape
    order = np.argsort(which, kind="stable")
    found = {}
    for code, own in zip(
        distinct.tolist(), np.split(order, np.bincount(which).cumsum()[:-1]), strict=True
    ):
        edges = np.stack([ends[own] - lengths[own], ends[own]], axis=1).ravel()
        counts = np.diff(np.r_[0, edges, codes.size])
        found[code] = Runs(height, width, (counts if counts[-1] else counts[:-1]).tolist())
    return found


def use_objects(dataset: Dataset, name: str, ignored: list[int], classes: Dataset | None) -> None:
    """Replace each mask by its objects. The masks of ``classes`` name them, or else ``name``."""
    by_mask = {str(dataset.root / str(sample.mask)): sample for sample in dataset.samples}
    class_masks = {sample.file: sample for sample in classes.samples} if classes else {}

    def objects(path: str) -> list[Instance]:
        sample = by_mask[str(Path(path))]
        codes = _on_image(read_mask(path).codes, sample)
        found = runs_by_value(codes)
        ids = [code for code in found if code >= first_instance_id(path) and code not in ignored]
        names = dict.fromkeys(_without_border(ids) if ids else (), name)
        if classes:
            names = _named(codes, list(names), classes, class_masks.get(sample.file))
        return [Instance(names[id], found[id].box(), area_of(found[id]), found[id]) for id in names]

    files = [str(sample.mask) for sample in dataset.samples]
    read = scan(dataset.root, files, objects, dataset.findings, threads=decoding_threads())
    dataset.samples = [sample for sample in dataset.samples if sample.mask in read]
    for sample in dataset.samples:
        sample.instances, sample.mask = read[str(sample.mask)], None
    used = {each.name for sample in dataset.samples for each in sample.instances}
    dataset.classes = [each for each in (classes.classes if classes else [name]) if each in used]


def _on_image(codes: np.ndarray, sample: Sample) -> np.ndarray:
    codes, size = upright(codes, sample.label_orientation), sample.header[:2]
    if codes.shape[::-1] == size:
        return codes
    return cv2.resize(codes.astype(np.int32), size, interpolation=cv2.INTER_NEAREST_EXACT)


def _named(
    codes: np.ndarray, ids: list[int], classes: Dataset, sample: Sample | None
) -> dict[int, str]:
    """Each object by the class of most of its pixels. One of an ignored class is left out."""
    if sample is None or classes.coding is None:
        return {}
    labels = _on_image(classes.coding.read(classes.root / str(sample.mask)), sample)
    commonest = {id: int(np.bincount(labels[codes == id]).argmax()) for id in ids}
    return {id: classes.classes[label] for id, label in commonest.items() if label != IGNORED_LABEL}
