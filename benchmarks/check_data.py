"""The time and memory of `mmswin check-data` on large sets, and on a tenth of each.

    python benchmarks/check_data.py [coco] [yolo] [voc]

The COCO set has COCO's size, and annotations made like its own: polygons of 24 corners on average,
with two decimals, and one crowd in run lengths among a hundred. The YOLO and VOC sets have 100,000
images with as many boxes each as COCO's. The images are links to a few JPEGs, so the disk is not
measured. Each check runs in a fresh process, whose imports count. Needs Linux, and 1 GB of disk.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIZES = {"coco": (118_000, 860_000), "yolo": (100_000, 700_000), "voc": (100_000, 700_000)}
CLASSES = 80
WIDTH, HEIGHT = 640, 480
SECONDS, GIGABYTES = 60, 4
GROWTH = 13  # for ten times the data: linear, with room for noise
_LINKS_PER_FILE = 1000  # file systems limit them


def annotations(count: int, images: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for number in range(1, count + 1):
        box = random.uniform((0, 0, 5, 5), (WIDTH / 2, HEIGHT / 2) * 2).round(2)
        corners = box[:2] + box[2:] * random.random((random.integers(4, 45), 2))
        is_crowd = number % 100 == 0
        runs = {"size": [HEIGHT, WIDTH], "counts": [HEIGHT - 30, 30] * WIDTH}
        yield {
            "segmentation": runs if is_crowd else [corners.round(2).ravel().tolist()],
            "area": float(box[2] * box[3] / 2),
            "iscrowd": int(is_crowd),
            "image_id": int(random.integers(images)),
            "bbox": box.tolist(),
            "category_id": int(random.integers(CLASSES)),
            "id": number,
        }


def write_images(folder: Path, count: int) -> list[Path]:
    folder.mkdir(parents=True)
    files = [folder / f"{number:012}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        if number % _LINKS_PER_FILE == 0:
            Image.new("RGB", (WIDTH, HEIGHT), "grey").save(original := file)
        else:
            os.link(original, file)
    return files


def boxes(images: int, objects: int) -> Iterator[list[list[int]]]:
    """For each image, its objects' classes and corners."""
    random = np.random.default_rng(0)
    low, high = (
        (0, 1, 1, WIDTH // 2, HEIGHT // 2),
        (CLASSES, WIDTH // 2, HEIGHT // 2, WIDTH, HEIGHT),
    )
    for _ in range(images):
        yield random.integers(low, high, (objects // images, 5)).tolist()


def write_yolo(root: Path, images: int, objects: int) -> None:
    (root / "labels").mkdir(parents=True)
    names = [f"class {number}" for number in range(CLASSES)]
    (root / "data.yaml").write_text(f"train: images\nnames: {names}\n")
    for file, found in zip(
        write_images(root / "images", images), boxes(images, objects), strict=True
    ):
        lines = (
            f"{label} {(x + right) / 2 / WIDTH:.6f} {(y + bottom) / 2 / HEIGHT:.6f} "
            f"{(right - x) / WIDTH:.6f} {(bottom - y) / HEIGHT:.6f}\n"
            for label, x, y, right, bottom in found
        )
        (root / "labels" / f"{file.stem}.txt").write_text("".join(lines))


def write_voc(root: Path, images: int, objects: int) -> None:
    (root / "Annotations").mkdir(parents=True)
    entry = (
        "<object><name>class {}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0"
        "</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        "</object>\n"
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    for file, found in zip(
        write_images(root / "JPEGImages", images), boxes(images, objects), strict=True
    ):
        entries = "".join(entry.format(*each) for each in found)
        text = f"<annotation><filename>{file.name}</filename>{size}\n{entries}</annotation>\n"
        (root / "Annotations" / f"{file.stem}.xml").write_text(text)


def write_coco(root: Path, images: int, objects: int) -> None:
    entries = [
        {"id": number, "file_name": file.name, "width": WIDTH, "height": HEIGHT}
        for number, file in enumerate(write_images(root / "train2017", images))
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    with open(root / "instances_train2017.json", "w") as text:
        text.write(json.dumps({"images": entries, "categories": categories})[:-1])
        for index, entry in enumerate(annotations(objects, images)):
            text.write(("," if index else ', "annotations": [') + json.dumps(entry))
        text.write("]}")


def check(root: Path, objects: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak gigabytes."""
    command = [sys.executable, "-m", "mmswin", "check-data", str(root), "--json", "--no-decode"]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--out", f"{root}.png"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        found = sum(sum(each["counts"].values()) for each in json.load(output)["classes"])
    if status or found != objects:
        sys.exit(f"check-data ended with {status}, and counted {found} of {objects} objects.")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> int:
    writers = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}
    print("| Layout | Images | Objects | Seconds | CPU seconds | Peak, GB |\n|-|-|-|-|-|-|")
    has_failed = False
    for layout in sys.argv[1:] or SIZES:
        results = []
        for share in (10, 1):
            images, objects = (size // share for size in SIZES[layout])
            with tempfile.TemporaryDirectory() as folder:
                writers[layout](Path(folder, "set"), images, objects)
                results.append(check(Path(folder, "set"), objects))
            figures = "{:.1f} | {:.1f} | {:.2f}".format(*results[-1])
            print(f"| {layout} | {images:,} | {objects:,} | {figures} |", flush=True)
        (_, tenth, _), (_, whole, peak) = results
        has_failed |= whole >= SECONDS or peak >= GIGABYTES or whole > GROWTH * tenth
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
