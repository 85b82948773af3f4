"""Each family of detectors through train --data, test --tta and predict."""

import json
from pathlib import Path

import pytest
import torch

from tests.det.families import WITH_MASKS, random_detector, shrunk

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("mask-rcnn", []),
        ("htc++", []),
        ("htc++", ["--boxes-only"]),
        ("atss", []),
        ("sparse-rcnn", []),
        ("reppoints-v2", []),
    ],
)
def test_on_own_data(cli, scenes, family, flags):
    shrunk(family).dump("small.py")
    options = ["--data", scenes, "--work-dir", "run"]
    said = cli("train", "small.py", *options, "--epochs", 1, "--batch-size", 4, *flags)
    assert ("no semantic branch" in said) == (family == "htc++")
    has_masks = family in WITH_MASKS and not flags

    # From the original config, which the checkpoint's must be repeated on.
    said = cli("test", "small.py", "run/epoch_1.pth", *options, "--tta").splitlines()[-1]
    assert "bbox_mAP" in said
    assert ("segm_mAP" in said) == has_masks

    image = scenes / "images/val/0000.png"
    cli("predict", "run/small.py", "run/epoch_1.pth", image, "--out", "out", "--score-thr", 0)
    objects = json.loads(Path("out/0000.pred.json").read_text())["objects"]
    assert {each["class"] for each in objects} <= {"disc", "triangle", "star"}
    assert {"mask" in each for each in objects} == {has_masks}


def test_htc_with_its_semantic_branch_is_tested_on_data_without_stuff(cli, scenes):
    cfg = shrunk("htc++")
    cfg.dump("small.py")
    for head in (*cfg.model.roi_head.bbox_head, *cfg.model.roi_head.mask_head):
        head.num_classes = 2
    meta = {"dataset_meta": {"classes": ("star", "disc")}}
    torch.save({"state_dict": random_detector(cfg).state_dict(), "meta": meta}, "weights.pth")
    assert "segm_mAP" in cli("test", "small.py", "weights.pth", "--data", scenes)
