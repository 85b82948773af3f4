"""The equivariant Swin against augmentation, for segmentation and detection.

python benchmarks/swin_study_dense.py --isbi ISBI/train --nwpu NWPU --out work_dirs/swin_study

ISBI has image/N.png and label/N.png; NWPU has annotations.json and "positive image set". The models
are the shipped CPU configs, at matched parameters. Finished runs are kept, so the same command
resumes. It uses one thread; start it several times to use more cores.
"""

import argparse
import json
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import Timeout
from mmengine.config import Config
from mmengine.registry import MODELS, TRANSFORMS
from records import Result, recorded

import mmswin.compat
from mmswin.errors import MMSwinError
from mmswin.runs.config import load_config
from mmswin.runs.evaluation import evaluate
from mmswin.runs.training import train

LEARNING_RATES = (1e-3, 3e-3)
# Neighbouring slices are alike, so each split is one block, with a gap before the next.
ISBI_SLICES = {"train": range(18), "val": range(20, 24), "test": range(26, 30)}
NWPU_SHARES = {"train": slice(0, 15), "val": slice(15, 16), "test": slice(16, 20)}  # twentieths
TURNS = [
    {"type": "RandomFlip", "prob": 0.75, "direction": ["horizontal", "vertical", "diagonal"]},
    {"type": "RandomTranspose"},
]


class Entry(NamedTuple):
    name: str
    label: str
    equivariant: bool
    augmented: bool

    @property
    def width(self) -> int:
        return 48 if self.equivariant else 16

    def backbone(self, patch_norm: bool) -> dict[str, Any]:
        kind = "mmswin.EquivariantSwin" if self.equivariant else "mmswin.SwinTransformer"
        return {
            "type": kind,
            "embed_dims": self.width,
            "depths": (2, 2, 2, 1),
            "patch_norm": patch_norm,
        }

    def pyramid(self) -> list[int]:
        return [self.width << stage for stage in range(4)]


ENTRIES = (
    Entry("equivariant", "D4", equivariant=True, augmented=False),
    Entry("augmented", "Ordinary, flips and turns", equivariant=False, augmented=True),
    Entry("plain", "Ordinary", equivariant=False, augmented=False),
)


@TRANSFORMS.register_module()
class RandomTranspose:
    """With the flips, this gives each of D4's elements equally often."""

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() < 0.5:
            return sample
        for key in sample.keys() & {"img", "gt_seg_map"}:
            sample[key] = np.ascontiguousarray(sample[key].swapaxes(0, 1))
        sample["img_shape"] = sample["img"].shape[:2]
        if "gt_masks" in sample:
            boxes, masks = sample["gt_bboxes"], sample["gt_masks"]
            boxes.tensor = boxes.tensor[:, [1, 0, 3, 2]]
            swapped = [[p.reshape(-1, 2)[:, ::-1].flatten() for p in each] for each in masks.masks]
            sample["gt_masks"] = type(masks)(swapped, *sample["img_shape"])
        return sample


def isbi_config(folder: Path, entry: Entry, patch_norm: bool) -> Config:
    name = "equivariant-upernet_swin-micro-d4" if entry.equivariant else "upernet_swin-micro"
    cfg = load_config(f"{name}_cpu_ade20k-128x128")
    head = {"num_classes": 2, "channels": entry.width}
    model = {
        "data_preprocessor": {"size": (96, 96)},
        "backbone": entry.backbone(patch_norm),
        "decode_head": {**head, "in_channels": entry.pyramid()},
        "auxiliary_head": {**head, "in_channels": entry.pyramid()[2]},
    }
    cfg.merge_from_dict({"model": model, "train_cfg.max_iters": 600})
    load = [
        {"type": "LoadImageFromFile"},
        {"type": "mmswin.LoadMaskAnnotations", "values": [0, 255]},
    ]
    crop = [{"type": "RandomCrop", "crop_size": (96, 96)}, *TURNS * entry.augmented]
    names = sorted(file.name for file in (folder / "image").glob("*.png"))
    for split, slices in ISBI_SLICES.items():
        cfg[f"{split}_dataloader"].dataset = {
            "type": "BaseSegDataset",
            "data_root": str(folder),
            "data_prefix": {"img_path": "image", "seg_map_path": "label"},
            "img_suffix": ".png",
            "indices": [names.index(f"{number}.png") for number in slices],
            "metainfo": {"classes": ["membrane", "cell"], "palette": [[0, 0, 0], [255, 255, 255]]},
            "pipeline": [*load, *crop * (split == "train"), {"type": "PackSegInputs"}],
        }
    return cfg


def nwpu_config(folder: Path, entry: Entry, patch_norm: bool, out: Path) -> Config:
    cfg = load_config("cascade-mask-rcnn_swin-micro_fpn_cpu_coco")
    coco = json.loads((folder / "annotations.json").read_text())
    classes = [category["name"] for category in coco["categories"]]
    cfg.merge_from_dict({"model.backbone": entry.backbone(patch_norm), "train_cfg.max_iters": 1000})
    cfg.model.neck.in_channels = entry.pyramid()
    for head in (*cfg.model.roi_head.bbox_head, cfg.model.roi_head.mask_head):
        head.num_classes = len(classes)
    read, labels, _, _, pack = cfg.train_pipeline
    halve = {"type": "Resize", "scale_factor": 0.5, "keep_ratio": True}
    crop = {"type": "RandomCrop", "crop_size": (192, 192), "recompute_bbox": True}
    steps = [read, labels, halve, crop, *TURNS * entry.augmented, pack]

    random.Random(0).shuffle(coco["images"])
    out.mkdir(parents=True, exist_ok=True)
    for split, share in NWPU_SHARES.items():
        images = [each for i, each in enumerate(coco["images"]) if i % 20 in range(20)[share]]
        ids, file = {each["id"] for each in images}, (out / f"{split}.json").resolve()
        # COCO's evaluator takes an annotation numbered 0 for no match.
        objects = [{**e, "id": e["id"] + 1} for e in coco["annotations"] if e["image_id"] in ids]
        file.write_text(json.dumps({**coco, "images": images, "annotations": objects}))
        cfg[f"{split}_dataloader"].dataset.update(
            data_root=str(folder),
            ann_file=str(file),
            data_prefix={"img": "positive image set"},
            metainfo={"classes": classes},
            pipeline=steps if split == "train" else [read, halve, cfg.test_pipeline[-1]],
        )
        if split != "train":
            cfg[f"{split}_evaluator"] = {**cfg.val_evaluator, "ann_file": str(file)}
    return cfg


def run(make: Callable[[Path], Config], name: str, lr: float, out: Path) -> Result:
    def measure() -> Result:
        cfg = make(work_dir := out / "work" / name)
        cfg.work_dir, cfg.randomness = str(work_dir), {"seed": 0}
        cfg.optim_wrapper.optimizer.lr = lr
        cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = cfg.train_cfg.max_iters
        trained = train(cfg.copy(), overwrite=True)
        scores = {"validation": trained.metrics, "test": evaluate(cfg, str(trained.checkpoint))}
        model = MODELS.build(cfg.model)
        return {
            **{k: {m: float(v) for m, v in each.items()} for k, each in scores.items()},
            "parameters": sum(each.numel() for each in model.parameters()),
        }

    return recorded(out / "dense" / f"{name}.json", {"lr": lr}, measure)


def isbi_row(folder: Path, entry: Entry, out: Path) -> list[str]:
    def result(lr: float, patch_norm: bool) -> Result:
        name = f"isbi_{entry.name}_{lr:g}_{'norm' if patch_norm else 'bare'}"
        return run(lambda _: isbi_config(folder, entry, patch_norm), name, lr, out)

    cells = []
    for patch_norm in (True, False):
        runs = [result(lr, patch_norm) for lr in LEARNING_RATES]
        best = max(runs, key=lambda each: each["validation"]["mIoU"])
        cells.append(f"{best['test']['mIoU']:.1f}, at {best['settings']['lr']:g}")
    return ["ISBI 2012, mIoU", entry.label, f"{runs[0]['parameters']:,}", *cells]


def nwpu_row(folder: Path, entry: Entry, out: Path) -> list[str]:
    def result(patch_norm: bool) -> Result:
        name = f"nwpu_{entry.name}_{'norm' if patch_norm else 'bare'}"
        return run(partial(nwpu_config, folder, entry, patch_norm), name, LEARNING_RATES[0], out)

    bare, normed = result(False), result(True)
    cells = [
        " / ".join(f"{100 * each['test'][f'coco/{kind}_mAP_50']:.1f}" for kind in ("bbox", "segm"))
        for each in (normed, bare)
    ]
    return ["NWPU VHR-10, box / mask AP50", entry.label, f"{bare['parameters']:,}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isbi", type=Path, required=True)
    parser.add_argument("--nwpu", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/swin_study"))
    arguments = parser.parse_args()
    mmswin.compat.activate()
    torch.set_num_threads(1)
    wanted = [(isbi_row, arguments.isbi, entry) for entry in ENTRIES]
    wanted += [(nwpu_row, arguments.nwpu, entry) for entry in ENTRIES]
    rows = {}
    for number, (row, folder, entry) in [*enumerate(wanted)] * 2:  # again, for others' results
        with suppress(Timeout):
            rows[number] = row(folder, entry, arguments.out)
    if len(rows) < len(wanted):
        print("Other processes are on the remaining runs. The last one will write the results.")
        return
    lines = [
        ["Test split", "Model", "Parameters", "Default", "`patch_norm=False`"],
        ["---", "---", *3 * ["--:"]],
    ]
    lines += [rows[number] for number in range(len(wanted))]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (arguments.out / "dense.md").write_text(table, encoding="utf-8")
    print(f"\n{table}")


if __name__ == "__main__":
    try:
        main()
    except MMSwinError as error:
        raise SystemExit(f"error: {error}") from None
