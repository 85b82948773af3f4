"""The time and memory of `mmswin check-data` on a set of COCO's size, and on a tenth of it.

    python benchmarks/check_data.py

The annotations are made like COCO's: polygons of 24 corners on average, with two decimals, and one
crowd in run lengths among a hundred. The images are links to a few JPEGs, so the disk is not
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

IMAGES, ANNOTATIONS, CLASSES = 118_000, 860_000, 80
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


def write_set(root: Path, images: int, objects: int) -> Path:
    (root / "train2017").mkdir(parents=True)
    entries = []
    for number in range(images):
        file = root / "train2017" / f"{number:012}.jpg"
        if number % _LINKS_PER_FILE == 0:
            Image.new("RGB", (WIDTH, HEIGHT), "grey").save(original := file)
        else:
            os.link(original, file)
        entries.append({"id": number, "file_name": file.name, "width": WIDTH, "height": HEIGHT})
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    path = root / "instances_train2017.json"
    with open(path, "w") as text:
        text.write(json.dumps({"images": entries, "categories": categories})[:-1])
        for index, entry in enumerate(annotations(objects, images)):
            text.write(("," if index else ', "annotations": [') + json.dumps(entry))
        text.write("]}")
    return path


def check(root: Path, objects: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak gigabytes."""
    command = [sys.executable, "-m", "mmswin", "check-data", str(root), "--json"]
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
    print("| Images | Annotations | JSON, MB | Seconds | CPU seconds | Peak, GB |\n|-|-|-|-|-|-|")
    results = []
    for share in (10, 1):
        images, objects = IMAGES // share, ANNOTATIONS // share
        with tempfile.TemporaryDirectory() as folder:
            megabytes = write_set(Path(folder, "set"), images, objects).stat().st_size / 1e6
            results.append(check(Path(folder, "set"), objects))
        figures = "{:.1f} | {:.1f} | {:.2f}".format(*results[-1])
        print(f"| {images:,} | {objects:,} | {megabytes:.0f} | {figures} |", flush=True)
    tenth, whole = results
    return int(whole[0] >= SECONDS or whole[2] >= GIGABYTES or whole[1] > GROWTH * tenth[1])


if __name__ == "__main__":
    sys.exit(main())
