"""Scenes in which a red and a blue rectangle are the classes, and what is trained on them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import tifffile

from tests.data import sets

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
CLASSES = ("background", "red", "blue")
SMALL = {
    "batch_size": 2,
    "warmup": 0,
    "lr": 0.003,
    "cfg_options": {
        **{f"{split}_dataloader.num_workers": 0 for split in ("train", "val", "test")},
        **{f"{split}_dataloader.persistent_workers": False for split in ("train", "val", "test")},
    },
}


class Run(NamedTuple):
    model: Any
    folder: Path
    data: Path


def scene(seed, size=(64, 64)):
    """The image, its labels, and each rectangle's x, y, width and height."""
    random, (height, width) = np.random.default_rng(seed), size
    image, labels, boxes = random.integers(60, 120, (*size, 3), np.uint8), np.zeros(size, "u1"), []
    for label, channel in ((1, 0), (2, 2)):
        x = int(random.integers(width // 8)) + width // 2 * (label - 1 if seed % 2 else 2 - label)
        y, across, down = int(random.integers(height // 2)), width // 3, height // 2
        image[y : y + down, x : x + across, channel] += 130
        labels[y : y + down, x : x + across] = label
        boxes.append([x, y, across, down])
    return image, labels, boxes


def write_masks(root, seeds, classes=CLASSES, code=lambda labels: labels):
    for seed in seeds:
        image, labels, _ = scene(seed)
        sets.save(root / f"images/{seed}.png", image)
        sets.save(root / f"masks/{seed}.png", code(labels))
    (root / "classes.txt").write_text("\n".join(classes))
    return root


def write_boxes(root, seeds, classes=CLASSES[1:]):
    categories = [{"id": id, "name": name} for id, name in enumerate(classes, 1)]
    coco = {"images": [], "annotations": [], "categories": categories}
    for seed in seeds:
        image, _, boxes = scene(seed)
        sets.save(root / f"images/{seed}.png", image)
        coco["images"].append({"id": seed, "file_name": f"{seed}.png", "width": 64, "height": 64})
        for id, box in enumerate(boxes, 1):
            entry = {"id": 2 * seed + id, "image_id": seed, "category_id": id, "bbox": box}
            entry |= {"area": box[2] * box[3], "segmentation": [sets.polygon(box)], "iscrowd": 0}
            coco["annotations"].append(entry)
    (root / "annotations.json").write_text(json.dumps(coco))
    return root


def write_classes(root, seeds):
    pytest.importorskip("mmpretrain")  # which the classic stack lacks
    for seed in seeds:
        for side, name in enumerate(("red_right", "red_left")):
            sets.save(root / name / f"{seed}.png", scene(2 * seed + side)[0])
    return root


def write_classifier_config(file):
    file.write_text(
        """
default_scope = "mmpretrain"
data_preprocessor = dict(mean=[10, 100, 200], std=[20, 40, 80], to_rgb=True)
model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="mmswin.SwinTransformer", embed_dims=8, depths=(2, 1), num_heads=(1, 2),
        window_size=4, out_indices=(1,),
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=16, num_classes=1000),
)
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=48, backend="pillow", interpolation="bicubic"),
    dict(type="CenterCrop", crop_size=41),
    dict(type="PackInputs"),
]
train_dataloader = val_dataloader = test_dataloader = dict(
    batch_size=2,
    sampler=dict(type="DefaultSampler"),
    dataset=dict(type="CustomDataset", data_prefix="gone", pipeline=pipeline),
)
val_evaluator = test_evaluator = dict(type="Accuracy")
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.01))
train_cfg, val_cfg, test_cfg = dict(by_epoch=True, max_epochs=1), dict(), dict()
randomness = dict(seed=0)
"""
    )
    return file


def write_geotiff(file, pixels):
    tie_point, pixel_size = (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (33550, "d", 3, (1, 1, 0))
    tifffile.imwrite(file, pixels, extratags=[tie_point, pixel_size])
    return file


def arrays(result):
    names = ("boxes", "scores", "labels", "masks", "label_map")
    return {name: value for name in names if (value := getattr(result, name)) is not None}


def assert_same(result, other):
    np.testing.assert_equal(arrays(result), arrays(other))
