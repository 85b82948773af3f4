"""Generated scenes of coloured shapes, with COCO annotations and label maps.

A shape's class shows only in its outline: colour, size, place and turn are all random.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

SIDE = 96
# Each class's outline: the radii of corners at equal angles.
_OUTLINES = {"disc": [0.9] * 32, "triangle": [1.15] * 3, "star": [1.15, 0.5] * 5}
CLASSES = tuple(_OUTLINES)


def write_scenes(root: Path, split: str, count: int, seed: int) -> None:
    """Write ``images/SPLIT/``, ``labels/SPLIT/`` (0 is the background) and ``SPLIT.json``."""
    random = np.random.default_rng(seed)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for kind in ("images", "labels"):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels, objects = _scene(random)
        name = f"{index:04}.png"
        labels = np.zeros((SIDE, SIDE), np.uint8)
        for label, mask in objects:
            labels[mask] = label
            annotations.append(
                {"id": len(annotations) + 1, "image_id": index, **_coco(label, mask)}
            )
        images.append({"id": index, "file_name": name, "height": SIDE, "width": SIDE})
        Image.fromarray(pixels).save(root / "images" / split / name)
        Image.fromarray(labels).save(root / "labels" / split / name)
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES, start=1)]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / f"{split}.json").write_text(json.dumps(coco))


def _scene(random: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    patches = Image.fromarray(random.integers(10, 100, (4, 4, 3), dtype=np.uint8))
    pixels = np.array(patches.resize((SIDE, SIDE), Image.Resampling.BICUBIC), dtype=float)
    objects: list[tuple[int, np.ndarray]] = []
    for _ in range(8):
        label = int(random.integers(len(CLASSES))) + 1
        mask = _shape(_OUTLINES[CLASSES[label - 1]], random)
        if not any((mask & other).any() for _, other in objects):
            objects.append((label, mask))
            pixels[mask] = random.permutation([random.uniform(low, 255) for low in (60, 120, 210)])
    pixels += random.normal(0, 5, pixels.shape)
    return pixels.clip(0, 255).astype(np.uint8), objects


def _shape(outline: list[float], random: np.random.Generator) -> np.ndarray:
    size = random.uniform(12, 19)
    centre = complex(*random.uniform(size, SIDE - size, 2))
    turns = random.uniform() + np.arange(len(outline)) / len(outline)
    corners = centre + size * np.array(outline) * np.exp(2j * np.pi * turns)
    canvas = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(canvas).polygon([(corner.real, corner.imag) for corner in corners], fill=1)
    return np.array(canvas.convert("L")) > 0


def _coco(label: int, mask: np.ndarray) -> dict[str, Any]:
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {
        "category_id": label,
        "bbox": coco_mask.toBbox(rle).tolist(),
        "area": int(mask.sum()),
        "iscrowd": 0,
        "segmentation": {"size": [SIDE, SIDE], "counts": rle["counts"].decode()},
    }
