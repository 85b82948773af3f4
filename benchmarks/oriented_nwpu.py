"""A small study for mmrotate's own scripts: Oriented R-CNN on a frozen Swin-T, on NWPU VHR-10.

    python benchmarks/oriented_nwpu.py NWPU_FOLDER OUT

NWPU_FOLDER has `positive image set/` and the polygons' `annotations.json`. This writes crops in
DOTA's layout, and `OUT/config.py` for mmrotate's `train.py` and `test.py`. An object's box is the
smallest rectangle around its polygon. Every fifth image is held out.
"""

import json
import random
import sys
from collections import defaultdict
from pathlib import Path

import shapely
from PIL import Image
from shapely import affinity

CLASSES = ("airplane", "baseball_diamond", "tennis_court")
SIDE, CROPS = 448, {"train": 2, "val": 1}  # a crop's side, and how many an image gives
CONFIG = """\
_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_swin-tiny_fpn_1x_dota.py"
weights = dict(type="Pretrained", checkpoint="timm/swin_tiny_patch4_window7_224.ms_in1k")
proposals = dict(nms_pre=300, max_per_img=200)
model = dict(
    backbone=dict(type="mmswin.SwinTransformer", init_cfg=weights, frozen_stages=4),
    neck=dict(out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64),
        bbox_head=dict(in_channels=64, fc_out_channels=256, num_classes=len({classes})),
    ),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(sampler=dict(num=128))),
    test_cfg=dict(rpn=proposals),
)
_base_.train_pipeline[3].scale = _base_.val_pipeline[1].scale = (224, 224)
data = dict(data_root={root!r}, metainfo=dict(classes={classes}), diff_thr=0)
train = dict(ann_file="train/", data_prefix=dict(img_path="train/"), pipeline=_base_.train_pipeline)
val = dict(ann_file="val/", data_prefix=dict(img_path="val/"), pipeline=_base_.val_pipeline)
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(dataset=data | train, **loader)
val_dataloader = test_dataloader = dict(dataset=data | val, **loader)
train_cfg = dict(max_epochs=1, val_interval=2)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True, end=1),
]
randomness = dict(seed=0)
"""

Objects = list[tuple[str, shapely.Polygon]]


def write_crop(image: Image.Image, objects: Objects, file: Path) -> None:
    """Near a random object. As in DOTA's own crops, one that is cut counts as difficult."""
    centre = random.choice(objects)[1].centroid
    left, top = (
        round(max(0, min(place - random.uniform(0.2, 0.8) * SIDE, length - SIDE)))
        for place, length in zip((centre.x, centre.y), image.size, strict=True)
    )
    lines = []
    for name, rectangle in objects:
        moved = affinity.translate(rectangle, -left, -top)
        if inside := moved.intersection(shapely.box(0, 0, SIDE, SIDE)).area / moved.area:
            corners = (f"{value:.1f}" for value in shapely.get_coordinates(moved)[:4].flat)
            lines.append(f"{' '.join(corners)} {name} {int(inside < 0.7)}\n")
    file.parent.mkdir(parents=True, exist_ok=True)
    image.crop((left, top, left + SIDE, top + SIDE)).save(file, compress_level=0)
    file.with_suffix(".txt").write_text("".join(lines))


def main(source: Path, out: Path) -> None:
    coco = json.loads((source / "annotations.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    objects: dict[int, Objects] = defaultdict(list)
    for each in coco["annotations"]:
        if (name := names[each["category_id"]]) in CLASSES:
            flat = [value for part in each["segmentation"] for value in part]
            points = shapely.multipoints(shapely.points(flat[::2], flat[1::2]))
            objects[each["image_id"]].append((name, shapely.oriented_envelope(points)))
    random.seed(0)
    for each in coco["images"]:
        if found := objects[each["id"]]:
            split = "train" if each["id"] % 5 else "val"
            with Image.open(source / "positive image set" / each["file_name"]) as image:
                for index in range(CROPS[split]):
                    write_crop(image, found, out / split / f"{each['id']}_{index}.png")
    (out / "config.py").write_text(CONFIG.format(root=str(out.resolve()), classes=CLASSES))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
