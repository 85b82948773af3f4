"""The detectors beside the cascade, against mmdet's configs and the authors' released files."""

import json

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import load_state_dict

from tests.configs.test_recipes import build, public_settings, read, toolbox_config

CASCADE, MASK_RCNN = "cascade-mask-rcnn_swin-t_fpn_3x_coco", "mask-rcnn_swin-t_fpn_3x_coco"


def built(settings):
    with DefaultScope.overwrite_default_scope("mmdet"), torch.device("meta"):
        return MODELS.build(Config({"model": settings}).model)


def without_defaults(value):
    """A train_cfg, less what mmdet's configs spell out and ours leave to the classes."""
    if isinstance(value, list):
        return [without_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    built_from = ("assigner", "sampler", "debug")  # the first two are compared as objects
    return {key: without_defaults(item) for key, item in value.items() if key not in built_from}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mask-rcnn", "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"),
        ("atss", "atss/atss_r50_fpn_1x_coco.py"),
        ("sparse-rcnn", "sparse_rcnn/sparse-rcnn_r50_fpn_300-proposals_crop*"),
    ],
)
def test_resnet_baselines_are_mmdets_models(ours, theirs):
    name, settings = f"{ours}_r50_fpn_3x_coco", toolbox_config("mmdet", theirs).model
    for key in ("train_cfg", "test_cfg", "data_preprocessor"):
        assert without_defaults(read(name).model[key]) == without_defaults(settings[key])
    model, expected = build(name), built(settings)
    assert type(model) is type(expected)
    for part, module in expected.named_children():
        if part != "backbone":
            assert public_settings(getattr(model, part)) == public_settings(module), part


def test_mask_rcnn_takes_every_key_of_the_released_file(assets):
    shapes = json.loads((assets / "golden" / "keys_mask-rcnn_swin-t.json").read_text())
    model = built(read(MASK_RCNN).model)
    state = {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}
    load_state_dict(model, state, strict=True)
    assert sum(parameter.numel() for parameter in model.parameters()) == 47_794_602


def test_the_box_cascade_is_the_cascade_without_masks():
    name = CASCADE.replace("-mask", "")
    keys = [key for key in build(CASCADE).state_dict() if ".mask_head." not in key]
    assert list(build(name).state_dict()) == keys
    cfg = read(name)
    assert "with_mask" not in str([cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader])
    assert cfg.val_evaluator.metric == cfg.test_evaluator.metric == "bbox"


@pytest.mark.parametrize("name", [CASCADE, MASK_RCNN])
def test_the_1x_schedule_is_mmdets(name):
    cfg = read(name.replace("3x", "1x"))
    theirs = toolbox_config("mmdet", "_base_/schedules/schedule_1x.py")
    assert cfg.train_cfg == theirs.train_cfg
    assert cfg.param_scheduler[0] == theirs.param_scheduler[0]
    assert cfg.param_scheduler[1].milestones == theirs.param_scheduler[1].milestones
