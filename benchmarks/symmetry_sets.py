"""The three data sets of the symmetry study: splitting, turning and writing them."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mmswin import Result
from mmswin.equivariant.groups import Element
from mmswin.equivariant.turns import TURNS, turn_boxes, turn_pixels, turn_points


class Sample(NamedTuple):
    file: Path
    label: Any  # a class's name, a map of labels, or a list of COCO's objects
    turn: Element = TURNS[0]


class Splits(NamedTuple):
    train: list[Sample]
    unlabelled: list[Sample]  # whose labels no run sees
    test: list[Sample]


def turned(samples: Sequence[Sample]) -> list[Sample]:
    """Each with one of the seven turns that change it."""
    return [each._replace(turn=TURNS[1 + index % 7]) for index, each in enumerate(samples)]


def _save_image(sample: Sample, file: Path) -> tuple[int, int]:
    """Returns its size before the turn."""
    pixels = np.array(Image.open(sample.file))
    _save(turn_pixels(sample.turn, pixels), file)
    return pixels.shape[0], pixels.shape[1]


def _save(pixels: np.ndarray, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, compress_level=1)


class EuroSAT:
    """A folder of images for each class. 70 of each train, and 200 test."""

    metric, factor = "accuracy/top1", 1

    def __init__(self, root: Path) -> None:
        classes = sorted({file.parent for file in root.rglob("[!.]*.jpg")})
        shuffled = [sorted(each.glob("[!.]*.jpg")) for each in classes]
        for files in shuffled:
            random.Random(0).shuffle(files)
        # One of each class in turn, so that the start of a split is balanced too.
        samples = [Sample(f, f.parent.name) for row in zip(*shuffled, strict=False) for f in row]
        train, test = 70 * len(classes), 270 * len(classes)
        self.splits = Splits(samples[:train], samples[test:], samples[train:test])

    def write(self, samples: Sequence[Sample], folder: Path) -> None:
        for sample in samples:
            _save_image(sample, folder / sample.label / f"{sample.file.stem}.png")

    def label(self, result: Result) -> str:
        return result.as_dict()["classes"][0]["class"]


class ISBI:
    """image/N.png and label/N.png. Neighbouring slices are alike, so each split is one block."""

    metric, factor = "mIoU", 1

    def __init__(self, root: Path) -> None:
        def block(numbers: range) -> list[Sample]:
            masks = (np.array(Image.open(root / f"label/{n}.png").convert("L")) for n in numbers)
            pairs = zip(numbers, masks, strict=True)
            return [Sample(root / f"image/{n}.png", np.uint8(mask > 127)) for n, mask in pairs]

        self.splits = Splits(block(range(6)), block(range(6, 22)), block(range(24, 30)))

    def write(self, samples: Sequence[Sample], folder: Path) -> None:
        for sample in samples:
            _save_image(sample, folder / "images" / sample.file.name)
            _save(turn_pixels(sample.turn, sample.label), folder / "masks" / sample.file.name)
        (folder / "classes.txt").write_text("membrane\ncell\n")

    def label(self, result: Result) -> Any:
        return result.label_map


class NWPU:
    """annotations.json and "positive image set". 40% train, and 20% test."""

    metric, factor = "coco/bbox_mAP", 100

    def __init__(self, root: Path) -> None:
        coco = json.loads((root / "annotations.json").read_text())
        self._categories = coco["categories"]
        objects: dict[int, list[Any]] = {image["id"]: [] for image in coco["images"]}
        for each in coco["annotations"]:
            objects[each["image_id"]].append(each)
        folder = root / "positive image set"
        samples = [Sample(folder / e["file_name"], objects[e["id"]]) for e in coco["images"]]
        random.Random(0).shuffle(samples)
        fifth = len(samples) // 5
        self.splits = Splits(samples[: 2 * fifth], samples[2 * fifth : -fifth], samples[-fifth:])

    def write(self, samples: Sequence[Sample], folder: Path) -> None:
        images, objects = [], []
        for number, sample in enumerate(samples):
            name = f"{sample.file.stem}.png"
            size = _save_image(sample, folder / "images" / name)
            images.append({"id": number, "file_name": name})
            for each in sample.label:
                objects.append(_turned_object(each, sample.turn, size) | {"image_id": number})
        objects = [each | {"id": number} for number, each in enumerate(objects, 1)]
        coco = {"images": images, "annotations": objects, "categories": self._categories}
        (folder / "annotations.json").write_text(json.dumps(coco))

    def label(self, result: Result) -> list[dict[str, Any]]:
        ids = {each["name"]: each["id"] for each in self._categories}
        return [
            {
                "category_id": ids[each["class"]],
                "bbox": _as_coco(each["box"]),
                "segmentation": each["mask"],
            }
            for each in result.as_dict()["objects"]
        ]


def _turned_object(given: dict[str, Any], turn: Element, size: tuple[int, int]) -> dict[str, Any]:
    if turn == TURNS[0]:
        return given
    left, top, width, height = given["bbox"]
    (box,) = turn_boxes(turn, torch.tensor([[left, top, left + width, top + height]]), size)
    outlines = (turn_points(turn, np.reshape(e, (-1, 2)), size) for e in given["segmentation"])
    polygons = [each.ravel().tolist() for each in outlines]
    return given | {"bbox": _as_coco(box.tolist()), "segmentation": polygons}


def _as_coco(box: Sequence[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
