"""What `mmswin train --data DIR` gives with no flags: the table of docs/tutorial.md.

    python benchmarks/fine_tuning.py --camvid data/camvid --pennfudan data/pennfudan \
        --nwpu data/nwpu_vhr10 --eurosat data/eurosat

Repeat the command to continue. A resumed run's time is that of its last part alone.
"""

import argparse
import os
import random
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from records import recorded

import mmswin
from mmswin.bench.machine import describe

# The metrics to show, and whether the set has test images beside its validation images.
SETS = {
    "camvid": (("mIoU",), True),
    "pennfudan": (("coco/bbox_mAP", "coco/segm_mAP"), False),
    "nwpu": (("coco/bbox_mAP_50", "coco/bbox_mAP", "coco/segm_mAP"), False),
    "eurosat": (("accuracy/top1",), True),
}
EUROSAT_IMAGES = {"train": 70, "val": 50, "test": 200}  # of each class


def few_of_eurosat(whole: Path, folder: Path) -> Path:
    """A fixed sample of its class folders, in splits."""
    for name in {file.parent for file in whole.rglob("[!.]*.jpg")}:
        files = sorted(name.glob("[!.]*.jpg"))
        random.Random(0).shuffle(files)
        for split, count in EUROSAT_IMAGES.items():
            (folder / split / name.name).mkdir(parents=True, exist_ok=True)
            for _ in range(count):
                shutil.copy(files.pop(0), folder / split / name.name)
    return folder


def run(data: Path, folder: Path, seed: int, has_test: bool) -> dict[str, Any]:
    clock, cpu = time.monotonic(), sum(os.times()[:4])  # with the loader's processes
    seeded = {"randomness.seed": seed}
    model = mmswin.train(data=data, work_dir=folder, resume=True, cfg_options=seeded)
    result = {
        "val": model.metrics,
        "minutes": (time.monotonic() - clock) / 60,
        "cpu_minutes": (sum(os.times()[:4]) - cpu) / 60,
        "machine": f"{describe('cpu')['processor']}, threads: {torch.get_num_threads()}",
    }
    return result | {"test": model.test(data, work_dir=folder / "test") if has_test else {}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in SETS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/fine_tuning"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (given := {name: data for name in SETS if (data := getattr(options, name))}):
        parser.error(f"give the folder of at least one of {', '.join(SETS)}")

    lines = ["| Data | Result | Minutes | CPU-minutes | Machine |", "|---|---|--:|--:|---|"]
    for name, data in given.items():
        metrics, has_test = SETS[name]
        used = few_of_eurosat(data, options.out / "eurosat_70") if name == "eurosat" else data
        folder = options.out / f"{name}_seed{options.seed}"
        train = partial(run, used, folder, options.seed, has_test)
        result = recorded(folder.with_suffix(".json"), {"data": data.name}, train)
        scores = (
            f"{split} {metric.rpartition('/')[2]} {result[split][metric]:.3g}"
            for split in ("val", "test")
            for metric in metrics
            if result[split]
        )
        times = f"{result['minutes']:.1f} | {result['cpu_minutes']:.1f}"
        lines.append(f"| {name} | {', '.join(scores)} | {times} | {result['machine']} |")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
