"""Writing a model's predictions for image files, as pictures and JSON."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmswin.errors import ArgumentError, ConfigError, DataError
from mmswin.runs.drawing import Painter
from mmswin.runs.predictor import Predictor

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_OWN_OUTPUTS = (".pred.png", ".labels.png")


class Outcome(NamedTuple):
    image: Path
    picture: Path | None  # None if the image could not be used
    summary: str  # what was found, or what went wrong


def find_images(sources: Sequence[Path]) -> list[Path]:
    """The named files, and the images directly inside the named folders."""
    images = []
    for source in sources:
        if not source.exists():
            raise ArgumentError(f"The image or folder {source} does not exist.")
        if not source.is_dir():
            images.append(source)
            continue
        inside = [
            file
            for file in sorted(source.iterdir())
            if file.suffix.lower() in IMAGE_SUFFIXES
            and not file.name.startswith(".")
            and not file.name.endswith(_OWN_OUTPUTS)
        ]
        if not inside:
            raise ArgumentError(f"The folder {source} has no {', '.join(IMAGE_SUFFIXES)} file.")
        images += inside
    return list(dict.fromkeys(images))


def predict(
    predictor: Predictor, images: Sequence[Path], out: Path, score_threshold: float = 0.3
) -> Iterator[Outcome]:
    """Write ``NAME.pred.png`` and ``NAME.pred.json`` (and ``NAME.labels.png``) for each image."""
    painter = Painter(predictor.scope, predictor.dataset_meta)
    for image, name in zip(images, _distinct_names(images), strict=True):
        try:
            found = _write(predictor, painter, image, out, name, score_threshold)
        except DataError as error:
            yield Outcome(image, None, str(error))
        except OSError as error:
            raise ArgumentError(
                f"Cannot write {error.filename or out}: {error.strerror}. Choose another --out."
            ) from error
        else:
            names = list(dict.fromkeys(entry["class"] for entry in found))
            summary = ", ".join(names[:5] + ["..."] * (len(names) > 5))
            yield Outcome(image, out / f"{name}.pred.png", summary or "nothing")


def _write(
    predictor: Predictor, painter: Painter, image: Path, out: Path, name: str, threshold: float
) -> list[dict[str, Any]]:
    """Write one image's files, and return its objects or regions."""
    classes = predictor.dataset_meta["classes"]
    pixels, sample = predictor(image)
    record = {"image": str(image), "height": pixels.shape[0], "width": pixels.shape[1]}
    if predictor.scope == "mmseg":
        labels = sample.pred_sem_seg.data[0].numpy()
        found = _regions(labels, classes)
        label_type = np.uint8 if len(classes) <= 256 else np.uint16
        Image.fromarray(labels.astype(label_type)).save(out / f"{name}.labels.png")
        record.update(labels=f"{name}.labels.png", regions=found)
    else:
        sample.pred_instances = sample.pred_instances[sample.pred_instances.scores > threshold]
        found = _objects(sample.pred_instances, classes)
        record.update(objects=found)
    text = json.dumps(record, indent=1, ensure_ascii=False) + "\n"
    # A file name that is not UTF-8 becomes JSON's own escape for it.
    (out / f"{name}.pred.json").write_text(text, encoding="utf-8", errors="backslashreplace")
    painter.draw(pixels, sample).save(out / f"{name}.pred.png")
    return found


def _distinct_names(images: Sequence[Path]) -> list[str]:
    """A name per image, so that a/1.jpg, b/1.jpg and a/1.png keep their results apart."""
    names, taken = [], set()
    for image in images:
        name, copy = image.stem, 1
        while name.casefold() in taken:
            copy += 1
            name = f"{image.stem}-{copy}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _class_of(label: int, classes: Sequence[str]) -> dict[str, Any]:
    if label >= len(classes):
        raise ConfigError(
            f"The model predicts class {label}, but its data set names only {len(classes)} "
            "classes. Make the heads' num_classes and the data set's metainfo.classes agree."
        )
    return {"label": label, "class": classes[label]}


def _regions(labels: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    counts = np.bincount(labels.ravel())
    largest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return [{**_class_of(int(i), classes), "pixels": int(counts[i])} for i in largest_first]


def _objects(instances: Any, classes: Sequence[str]) -> list[dict[str, Any]]:
    from pycocotools import mask as coco_mask

    objects = []
    for index in instances.scores.argsort(descending=True).tolist():
        found = _class_of(int(instances.labels[index]), classes)
        found["score"] = round(float(instances.scores[index]), 4)
        found["box"] = [round(value, 2) for value in instances.bboxes[index].tolist()]
        if "masks" in instances:
            rle = coco_mask.encode(np.asfortranarray(instances.masks[index].numpy(), np.uint8))
            found["mask"] = {"size": list(rle["size"]), "counts": rle["counts"].decode()}
        objects.append(found)
    return objects
