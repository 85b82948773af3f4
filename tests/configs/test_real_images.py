"""The recipes on real COCO and ADE20K images."""

import copy
import itertools
import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from mmswin.runs.config import load_config
from mmswin.runs.runner import build_runner
from mmswin.runs.training import train
from mmswin.settings import nested_dicts
from tests.det.families import FAMILIES, WITH_MASKS, shrunk
from tests.helpers import assert_all_close, data_root, randomise

pytestmark = pytest.mark.slow


def two_steps(root):
    return {
        "data_root": root,
        "model.backbone.init_cfg": None,
        "train_cfg": {"_delete_": True, "by_epoch": False, "max_iters": 2, "val_interval": 2},
        "val_dataloader.dataset.indices": 2,
        "default_hooks.checkpoint": None,
        "default_hooks.logger.interval": 1,
        "log_processor.by_epoch": False,
        "randomness.seed": 0,
    }


def logged(work_dir, key):
    lines = next(work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    return [record[key] for record in map(json.loads, lines) if key in record]


def shrink_the_work(cfg, by=4):
    """Smaller images and fewer regions. Every layer keeps its size."""
    for step in nested_dicts([cfg.train_dataloader, cfg.val_dataloader]):
        for key in step.keys() & {"scale", "crop_size"}:
            step[key] = tuple(side // by for side in step[key])
        if "scales" in step:
            step["scales"] = [(short // by, long // by) for short, long in step["scales"]]
    if "roi_head" in cfg.model:
        for stage in cfg.model.train_cfg.rcnn:
            stage.sampler.num = 8
        cfg.model.test_cfg.rpn.max_per_img = 10
        cfg.model.test_cfg.rcnn.update(score_thr=0, max_per_img=5)
    else:
        cfg.model.data_preprocessor.size = (512 // by, 512 // by)
    for loader in filter(None, (cfg.train_dataloader, cfg.val_dataloader)):
        loader.update(num_workers=0, persistent_workers=False)


@pytest.mark.parametrize(
    ("config", "metric"),
    [
        ("cascade-mask-rcnn_swin-t_fpn_3x_coco", "coco/segm_mAP"),
        ("upernet_swin-t_160k_ade20k-512x512", "mIoU"),
    ],
)
def test_full_size_models_take_steps_and_evaluate(real_data, tmp_path, config, metric):
    cfg = load_config(config, two_steps(real_data(config)), tmp_path)
    shrink_the_work(cfg, by=8)
    assert train(cfg).metrics[metric] >= 0
    losses = logged(tmp_path, "loss")
    assert len(losses) == 2
    assert all(0 < loss < math.inf for loss in losses)


def with_stuff_maps(coco, folder):
    """That data, with maps of the objects alone in place of COCO-Stuff's."""
    from pycocotools.coco import COCO

    maps = folder / "stuffthingmaps" / "train2017"
    maps.mkdir(parents=True)
    for part in coco.iterdir():
        (folder / part.name).symlink_to(part)
    labels = COCO(coco / "annotations" / "instances_train2017.json")
    for image in labels.imgs.values():
        classes = np.full((image["height"], image["width"]), 182, np.uint8)
        for each in labels.imgToAnns[image["id"]][:2]:
            classes[labels.annToMask(each) > 0] = each["category_id"] - 1
        Image.fromarray(classes).save((maps / image["file_name"]).with_suffix(".png"))
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_each_detector_family_takes_steps_and_evaluates(assets, tmp_path, family):
    root = data_root(assets, "coco")
    root = with_stuff_maps(root, tmp_path / "coco") if family == "htc++" else root
    cfg = shrunk(family, two_steps(root), tmp_path)
    metrics = train(cfg).metrics
    assert metrics["coco/bbox_mAP"] >= 0
    assert ("coco/segm_mAP" in metrics) == (family in WITH_MASKS)
    for key in ["loss", "loss_semantic_seg"] if family == "htc++" else ["loss"]:
        assert [0 < loss < math.inf for loss in logged(tmp_path, key)] == [True, True]


# Random weights go with GroupNorm: under batch norm they make training so chaotic that the built-in
# backbone leaves its own curve by 0.008 after a change of 1e-7 to its weights.
@pytest.mark.parametrize("start_from", ["scratch", "random weights"])
def test_20_upernet_steps_follow_the_built_in_backbone(assets, tmp_path, start_from):
    config = "upernet_swin-micro_cpu_ade20k-128x128"
    options = {
        "data_root": data_root(assets, config),
        "train_dataloader.dataset.pipeline.3.crop_size": (64, 96),
        "model.data_preprocessor.size": (64, 96),
        # The full recipe's rate, without warm-up, so that every step counts.
        "optim_wrapper.optimizer.lr": 6e-5,
        "optim_wrapper.paramwise_cfg.custom_keys.conv_seg.lr_mult": 1,
        "randomness.seed": 0,
    }
    for head in ("decode_head", "auxiliary_head"):
        options[f"model.{head}.dropout_ratio"] = 0
        if start_from == "random weights":
            options[f"model.{head}.norm_cfg"] = {"type": "GN", "num_groups": 4}
    builtin, ours = (
        build_runner(load_config(config, {**options, "model.backbone.type": kind}, tmp_path), [])
        for kind in ("SwinTransformer", "mmswin.SwinTransformer")
    )
    builtin.model.init_weights() if start_from == "scratch" else randomise(builtin.model)
    ours.model.load_state_dict(builtin.model.state_dict())
    batches = list(itertools.islice(builtin.train_dataloader, 20))

    def losses(runner):
        optimiser = runner.build_optim_wrapper(runner.optim_wrapper)
        steps = (runner.model.train_step(copy.deepcopy(batch), optimiser) for batch in batches)
        return torch.stack([step["loss"].detach() for step in steps])

    expected = losses(builtin)
    assert expected[-5:].mean() < expected[:5].mean() - 0.01
    assert_all_close([losses(ours)], [expected], 1e-3)
