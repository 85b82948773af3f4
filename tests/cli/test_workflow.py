"""Train, resume, test and draw, as a user would."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from mmswin.runs.catalog import find_config
from mmswin.runs.config import load_config

pytestmark = pytest.mark.slow
DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
# An untrained detector finds something only without a threshold.
FIND_ANYTHING = ["model.test_cfg.rcnn.score_thr=0", "model.test_cfg.rcnn.max_per_img=4"]


def last_line(output, start):
    return re.findall(rf"^{start}: (.*)$", output, re.MULTILINE)[-1]


@pytest.mark.parametrize(
    "config",
    [
        DETECTOR,
        SEGMENTOR,
        "cascade-mask-rcnn_swin-micro_fpn_cpu_coco",
        "upernet_swin-micro_cpu_ade20k-128x128",
    ],
)
def test_train_resume_test_and_predict(cli, request, tmp_path, config):
    is_real = "shapes" not in config
    fixture = request.getfixturevalue("real_data" if is_real else "scenes")
    root = fixture(config) if is_real else fixture
    options = ["--cfg-options", f"data_root={root}", *FIND_ANYTHING * ("rcnn" in config)]
    options += [f"{split}_dataloader.dataset.indices=2" for split in ("val", "test")]
    options += ["train_dataloader.batch_size=2"]

    output = cli(
        "train", config, "--resume", "--work-dir", "first", *options, "train_cfg.max_iters=2"
    )
    assert "no checkpoint to resume" in output
    shutil.move("first", "run")  # a work folder can be moved
    output = cli(
        "train", config, "--resume", "--work-dir", "run", *options, "train_cfg.max_iters=3"
    )
    assert "resumed epoch: 0, iter: 2" in output
    checkpoint = last_line(output, "Checkpoint")
    optimiser_state = torch.load(checkpoint)["optimizer"]["state"]
    assert {int(state["step"]) for state in optimiser_state.values()} == {3}

    tested = last_line(cli("test", config, checkpoint, *options), "Test")
    assert tested == last_line(output, "Validation")
    assert ("segm_mAP" if "rcnn" in config else "mIoU") in tested

    image = sorted(root.glob("**/val*/*.jpg" if is_real else "images/val/*"))[0]
    cli("predict", config, checkpoint, image, "--out", "out", "--score-thr", "0", *options)
    record = json.loads((tmp_path / "out" / f"{image.stem}.pred.json").read_text())
    width, height = Image.open(image).size
    assert (record["width"], record["height"]) == (width, height)
    picture = Image.open(tmp_path / "out" / f"{image.stem}.pred.png")
    assert picture.width / picture.height == pytest.approx(width / height, rel=0.01)
    assert np.abs(
        np.array(picture.resize((width, height))) - np.array(Image.open(image), float)
    ).any()
    check = same_as_mmdet if "rcnn" in config else same_as_mmseg
    check(record, config, checkpoint, image)


def same_as_mmdet(record, config, checkpoint, image):
    from mmdet.apis import DetInferencer

    inferencer = DetInferencer(str(find_config(config)), checkpoint, "cpu", show_progress=False)
    inferencer.model.test_cfg.rcnn.update(score_thr=0, max_per_img=4)
    (expected,) = inferencer(str(image))["predictions"]
    objects = record["objects"]
    assert len(objects) == 4
    assert [found["label"] for found in objects] == expected["labels"]
    np.testing.assert_allclose([found["box"] for found in objects], expected["bboxes"], atol=0.02)
    for found, mask in zip(objects, expected["masks"], strict=True):
        assert (coco_mask.decode(found["mask"]) == coco_mask.decode(mask)).all()


def same_as_mmseg(record, config, checkpoint, image):
    from mmseg.apis import MMSegInferencer

    inferencer = MMSegInferencer(str(find_config(config)), checkpoint, device="cpu")
    expected = inferencer(str(image))["predictions"]
    assert (np.array(Image.open(f"out/{record['labels']}")) == expected).all()
    classes = inferencer.model.dataset_meta["classes"]
    assert {region["class"]: region["pixels"] for region in record["regions"]} == {
        classes[label]: (expected == label).sum() for label in np.unique(expected)
    }


def test_sliding_and_multi_scale_testing_each_give_their_own_result(cli, real_data):
    config = "upernet_swin-micro_cpu_ade20k-128x128"
    options = ["--cfg-options", f"data_root={real_data(config)}"]
    options += [f"{split}_dataloader.dataset.indices=1" for split in ("train", "val", "test")]
    options += ["val_dataloader=None", "val_cfg=None", "val_evaluator=None"]
    options += ["test_dataloader.dataset.data_prefix.img_path=images/training"]
    options += ["test_dataloader.dataset.data_prefix.seg_map_path=annotations/training"]
    output = cli(
        "train",
        config,
        *options,
        "train_cfg.max_iters=12",
        "param_scheduler=None",
        "train_dataloader.batch_size=2",
    )
    checkpoint = last_line(output, "Checkpoint")
    results = {
        last_line(cli("test", config, checkpoint, *flags, *options), "Test")
        for flags in ([], ["--slide"], ["--tta"])
    }
    assert len(results) == 3


@pytest.fixture
def trained(cli, scenes):
    """The demo's segmentor after one step in `run/`, and the options that it was trained with."""
    options = ["--work-dir", "run", "--cfg-options", f"data_root={scenes}"]
    cli("train", SEGMENTOR, *options, "train_cfg.max_iters=1")
    return options


def test_predict_keeps_results_apart_and_survives_bad_files(cli, trained, scenes, tmp_path):
    photos = tmp_path / "my photos é"
    photos.mkdir()
    scene = Image.open(scenes / "images/val/0000.png")
    scene.convert("L").save(photos / "a.JPG")
    scene.convert("RGBA").resize((50, 70)).save(photos / "a.png")
    scene.resize((2000, 3)).save(photos / "a strip.png")
    scene.save(photos / os.fsdecode(b"caf\xe9.png"))
    for name in ("broken.jpg", "._a.png", "notes.txt"):
        (photos / name).write_text("no image")
    before = {file: file.read_bytes() for file in photos.iterdir()}

    for _ in range(2):  # the second run must not take the first one's pictures for input
        output = cli("predict", SEGMENTOR, "run/iter_1.pth", photos, "--out", photos, fails=True)
        assert "broken.jpg: it is no image" in output
        assert "a strip.png, of 2000x3 pixels" in output
        assert "2 of 5 images could not be used" in output
    assert Image.open(photos / "a.labels.png").size == (96, 96)
    assert Image.open(photos / "a-2.labels.png").size == (50, 70)
    assert os.path.exists(json.loads(next(photos.glob("caf*.json")).read_bytes())["image"])
    assert all(file.read_bytes() == content for file, content in before.items())


def test_a_checkpoint_that_does_not_fit_is_refused_and_the_saved_config_stays(cli, trained, scenes):
    saved = Path("run", f"{SEGMENTOR}.py").read_text()
    weights = torch.load("run/iter_1.pth")["state_dict"]
    classifier = "decode_head.conv_seg.weight"
    faults = {
        "unfilled, such as decode_head.conv_seg": {**weights, classifier: weights[classifier][:2]},
        "unfilled, such as .*running_var": {k: v for k, v in weights.items() if "_var" not in k},
        "no place for, such as decode_head.more": {
            **weights,
            "decode_head.more.bias": torch.ones(1),
        },
        "NaN .* decode_head.conv_seg": {**weights, classifier: weights[classifier] * torch.nan},
    }
    predict = ["predict", SEGMENTOR, "bad.pth", scenes / "images/val", "--out", "x"]
    for message, faulty in faults.items():
        torch.save(faulty, "bad.pth")
        for command in (["test", SEGMENTOR, "bad.pth", *trained], predict):
            assert re.search(f"error: bad.pth .*{message}", cli(*command, fails=True))

    resume = ["train", SEGMENTOR, *trained]
    assert "no run to resume" in cli(*resume, "--resume", "bad.pth", "--overwrite", fails=True)
    for change in ("model.backbone.window_size=4", "model.backbone.depths=[2,2,2,1]"):
        assert "trains other parameters" in cli(*resume, change, "--resume", fails=True)
    assert Path("run", f"{SEGMENTOR}.py").read_text() == saved


def test_resuming_fetches_no_pretrained_backbone_and_keeps_its_rate(cli, trained):
    changes = ["model.backbone.pretrained=gone.pth", "optim_wrapper.optimizer.lr=0.5"]
    output = cli("train", SEGMENTOR, *trained, *changes, "train_cfg.max_iters=2", "--resume", "run")
    assert "keeps its learning rate of 0.001, not 0.5" in output
    assert last_line(output, "Checkpoint") == "run/iter_2.pth"
    saved = load_config(f"run/{SEGMENTOR}.py")
    assert (saved.model.backbone.pretrained, saved.load_from, saved.resume) == (
        "gone.pth",
        None,
        False,
    )
