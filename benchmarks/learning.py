"""Do the small configs learn? Fit each to a few real images, and evaluate it on those same images.

    python benchmarks/learning.py --coco data/coco --ade20k data/ade/ADEChallengeData2016

This checks that the whole training path works. It says nothing about accuracy on new images.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import mmswin.compat
from mmswin.runs.config import load_config
from mmswin.runs.training import train

COCO_IMAGES, ADE20K_IMAGES = 8, 6


def coco_options(root: Path, work_dir: Path) -> dict[str, Any]:
    """Train and validate on the annotated training images with the lowest ids."""
    coco = json.loads((root / "annotations" / "instances_train2017.json").read_bytes())
    ids = sorted({annotation["image_id"] for annotation in coco["annotations"]})[:COCO_IMAGES]
    coco["images"] = [image for image in coco["images"] if image["id"] in ids]
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] in ids]
    subset = work_dir / "subset.json"
    subset.write_text(json.dumps(coco))
    return {
        "train_dataloader.dataset.ann_file": str(subset),
        "val_dataloader.dataset.ann_file": str(subset),
        "val_dataloader.dataset.data_prefix.img": "train2017/",
        "val_evaluator.ann_file": str(subset),
    }


def ade20k_options(root: Path, work_dir: Path) -> dict[str, Any]:
    """Train and validate on the first training images."""
    return {
        "train_dataloader.dataset.indices": ADE20K_IMAGES,
        "val_dataloader.dataset.indices": ADE20K_IMAGES,
        "val_dataloader.dataset.data_prefix.img_path": "images/training",
        "val_dataloader.dataset.data_prefix.seg_map_path": "annotations/training",
    }


# How to narrow a config to the few images of each data set.
NARROW = {"coco": coco_options, "ade20k": ade20k_options}
# Each config's data set, and the least value of each metric.
TRIALS = {
    "cascade-mask-rcnn_swin-micro_fpn_cpu_coco": (
        "coco",
        {"coco/bbox_mAP_50": 0.5, "coco/segm_mAP_50": 0.5},
    ),
    "reppoints-v2_swin-micro_bifpn_cpu_coco": ("coco", {"coco/bbox_mAP_50": 0.5}),
    "upernet_swin-micro_cpu_ade20k-128x128": ("ade20k", {"aAcc": 85.0}),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in NARROW:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help=f"the {name} folder")
    parser.add_argument("--only", default="", metavar="WORD", help="configs with this in the name")
    parser.add_argument("--seed", type=int, default=0)
    arguments = vars(parser.parse_args())
    chosen = [c for c, (name, _) in TRIALS.items() if arguments[name] and arguments["only"] in c]
    if not chosen:
        parser.error(f"give --coco, --ade20k or both, to suit one of {', '.join(TRIALS)}")
    mmswin.compat.activate()

    lines, misses = [], 0
    for config in chosen:
        name, targets = TRIALS[config]
        root, narrow = arguments[name], NARROW[name]
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            options = {"data_root": root, "randomness.seed": arguments["seed"]}
            cfg = load_config(config, options | narrow(root, Path(folder)), Path(folder))
            metrics = train(cfg).metrics
        for metric, least in targets.items():
            value = metrics.get(metric, 0.0)
            misses += value < least
            seconds = time.monotonic() - started
            lines.append(f"{config}: {metric} {value:.3g}, target {least:g}, in {seconds:.0f} s")
    print("\n".join(lines))
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
