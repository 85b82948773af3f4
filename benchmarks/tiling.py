"""What tiling costs in accuracy, and the memory of `mmswin predict` on large images.

    mmswin demo && python benchmarks/tiling.py work_dirs/demo [accuracy | memory]

Accuracy: the demo's held-out scenes are scored one by one, and then as one mosaic whose tiles cut
through the shapes. Memory: the peak resident size of the whole command, on mosaics of scenes
enlarged eight times. That needs Linux, and 2 GB in the folder for temporary files.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from convert_memory import in_fresh_process
from PIL import Image

from mmswin.cli.scenes import CLASSES, SIDE

MODELS = ("detection", "segmentation")
ACROSS, ZOOM = 10, 8
CASES = [  # the model, the file, and how many scenes lie along its side
    ("segmentation", ".png", 10),
    ("segmentation", ".png", 30),
    ("segmentation", ".jpg", 20),
    ("detection", ".tif", 10),
    ("detection", ".tif", 30),
]


def predict(demo: Path, model: str, *arguments: object) -> Any:
    """Run the command, and return the resources that it used."""
    command = [sys.executable, "-m", "mmswin", "predict", demo / model]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([str(part) for part in (*command, *arguments)], **quiet)  # type: ignore[call-overload]
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.args
    return usage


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


def write_large(scene: Path, file: Path) -> None:
    """As many enlarged copies of a scene down and across as the file's name says."""
    from mmswin.inference.parts import png

    count, pixels = int(file.stem), np.array(Image.open(scene)).repeat(ZOOM, 0).repeat(ZOOM, 1)
    side = count * len(pixels)
    if file.suffix == ".tif":
        tiles = (pixels for _ in range(count**2))
        layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": pixels.shape[:2]}
        tifffile.imwrite(file, tiles, compression="zlib", **layout)  # type: ignore[arg-type]
    elif file.suffix == ".png":
        rows = (row.tobytes() * count for _ in range(count) for row in pixels)
        png.write_rows(file, rows, (side, side), png.Form(8, colour_type=2), level=1)
    else:
        Image.fromarray(np.tile(pixels, (count, count, 1))).save(file)


def memory(demo: Path, scratch: Path) -> None:
    scene = demo / "scenes/images/val/0000.png"
    print("| Model | Image | Decoded, MB | Peak, MB | CPU seconds |\n|---|---|--:|--:|--:|")
    for model, suffix, count in [("segmentation", "", 0), *CASES]:
        file, side = (scratch / f"{count}{suffix}", count * ZOOM * SIDE) if count else (scene, SIDE)
        if not file.exists():  # elsewhere, since a child's peak starts at its parent's
            in_fresh_process(write_large, scene, file)
        tiles = ["--tile", 2 * ZOOM * SIDE, "--tile-scale", 1 / ZOOM] * (count > 0)
        usage = predict(demo, model, file, "--out", scratch / "out", *tiles)
        print(
            f"| {model} | {side}x{side} {file.suffix} | {3 * side**2 / 1e6:.0f} "
            f"| {usage.ru_maxrss * 1024 / 1e6:.0f} | {usage.ru_utime + usage.ru_stime:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for measure in (memory, accuracy):
            if sys.argv[2:] in ([], [measure.__name__]):
                measure(Path(sys.argv[1]), Path(folder))
