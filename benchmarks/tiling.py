"""What tiling costs in accuracy.

    mmswin demo && python benchmarks/tiling.py work_dirs/demo

The demo's held-out scenes are scored one by one, and then as one mosaic whose tiles cut through
the shapes.
"""

import io
import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmswin.cli.scenes import CLASSES, SIDE

MODELS = ("detection", "segmentation")
ACROSS = 10


def predict(demo: Path, model: str, *arguments: object) -> None:
    command = [sys.executable, "-m", "mmswin", "predict", demo / model, *arguments]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def mosaic(files: list[Path]) -> np.ndarray:
    images = [np.array(Image.open(file)) for file in sorted(files)]
    return np.vstack([np.hstack(images[at : at + ACROSS]) for at in range(0, len(images), ACROSS)])


def in_mosaic(entries: list[dict[str, Any]], size: tuple[int, ...]) -> list[dict[str, Any]]:
    """COCO annotations or results of single scenes, moved to their places in the mosaic."""
    from pycocotools import mask as coco_mask

    moved = []
    for entry in entries:
        top, left = (SIDE * place for place in divmod(entry["image_id"], ACROSS))
        bitmap = np.zeros(size, np.uint8, order="F")
        bitmap[top : top + SIDE, left : left + SIDE] = coco_mask.decode(entry["segmentation"])
        box = np.add(entry["bbox"], (left, top, 0, 0)).tolist()
        moved.append(
            {**entry, "image_id": 1, "bbox": box, "segmentation": coco_mask.encode(bitmap)}
        )
    return moved


def average_precisions(truth: dict[str, Any], results: list[dict[str, Any]]) -> str:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    scores = []
    with redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth
        coco.createIndex()
        for kind in ("bbox", "segm"):
            evaluation = COCOeval(coco, coco.loadRes(results), kind)
            evaluation.params.maxDets = [10_000]
            evaluation.evaluate()
            evaluation.accumulate()
            scores.append(100 * evaluation.eval["precision"][..., 0, 0].mean())
    return " | ".join(f"{score:.1f}" for score in scores)


def accuracy(demo: Path, scratch: Path) -> None:
    scenes, file = demo / "scenes", scratch / "mosaic.png"
    Image.fromarray(mosaic(list(scenes.glob("images/val/*")))).save(file)
    labels = mosaic(list(scenes.glob("labels/val/*")))
    truth = json.loads((scenes / "val.json").read_text())
    truth["annotations"] = in_mosaic(truth["annotations"], labels.shape)
    truth["images"] = [{"id": 1, "height": labels.shape[0], "width": labels.shape[1]}]
    runs: dict[str, list[object]] = {
        "Scene by scene": [scenes / "images/val"],
        "Mosaic, in tiles": [file, "--tile", SIDE],
    }
    print("| | Box AP | Mask AP | mIoU |\n|---|--:|--:|--:|")
    for index, (title, arguments) in enumerate(runs.items()):
        out = scratch / str(index)
        for model in MODELS:
            moved = "--cfg-options", f"data_root={scenes}"  # for the scenes' own ids
            predict(demo, model, *arguments, "--out", out / model, *moved)
        results = json.loads((out / "detection/results.coco.json").read_text())
        results = results if file in arguments else in_mosaic(results, labels.shape)
        found = mosaic(list(out.glob("segmentation/*.labels.png")))
        ious = [
            ((found == label) & (labels == label)).sum()
            / ((found == label) | (labels == label)).sum()
            for label in range(len(CLASSES) + 1)
        ]
        print(f"| {title} | {average_precisions(truth, results)} | {100 * np.mean(ious):.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        accuracy(Path(sys.argv[1]), Path(folder))
