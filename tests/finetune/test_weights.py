"""`--weights` with a whole model: each class keeps its own rows, whatever their order."""

import copy
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

import mmswin
from mmswin.config.adaptation import heads
from mmswin.runs import weights
from mmswin.runs.catalog import find_config
from mmswin.runs.matching_heads import match
from mmswin.runs.trained import build_model
from tests.checkpoint import libraries
from tests.helpers import randomise
from tests.model import runs

LEARNED, WANTED = ("cat", "traffic light", "dog"), ("Dog", "owl", "traffic_light", "elk")
OLD, NEW = [2, 1], [0, 2]
ANCHORS = {"type": "AnchorGenerator", "scales": [4], "ratios": [0.5, 1, 2], "strides": [8]}
RETINA = {
    "type": "RetinaNet",
    "neck": None,
    "bbox_head": {"type": "RetinaHead", "num_classes": 80, "in_channels": 8, "feat_channels": 8},
}


def model_for(cfg, classes):
    cfg = copy.deepcopy(cfg)
    heads.set_class_count(cfg, len(classes))
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return cfg, build_model(cfg).eval()


def before_and_after(cfg):
    old, (cfg, new) = model_for(cfg, LEARNED)[1], model_for(cfg, WANTED)
    randomise(old)
    matched = match(cfg, new, old.state_dict(), LEARNED, WANTED)
    assert not matched.fresh
    assert matched.classes == ["Dog", "traffic_light"]
    new.load_state_dict({**old.backbone.state_dict(prefix="backbone."), **matched.tensors}, False)
    return old, new


@torch.no_grad()
def test_a_two_stage_detector_gives_its_classes_the_same_logits_boxes_and_masks():
    cfg = Config.fromfile(find_config(runs.DETECTOR))
    for head in cfg.model.roi_head.bbox_head:
        head.reg_class_agnostic = False
    cfg.model.roi_head.mask_head.class_agnostic = False
    old, new = (model.roi_head for model in before_and_after(cfg))
    features = torch.randn(2, old.bbox_head[0].in_channels, 7, 7)
    (logits, boxes), (new_logits, new_boxes) = (each.bbox_head[1](features) for each in (old, new))
    torch.testing.assert_close(new_logits[:, [*NEW, -1]], logits[:, [*OLD, -1]])
    torch.testing.assert_close(new_boxes.view(2, -1, 4)[:, NEW], boxes.view(2, -1, 4)[:, OLD])
    torch.testing.assert_close(
        new.mask_head[0](features)[:, NEW], old.mask_head[0](features)[:, OLD]
    )


@torch.no_grad()
def test_a_dense_detector_keeps_each_anchors_logits():
    backbone = Config.fromfile(find_config(runs.DETECTOR)).model.backbone
    cfg = Config({"default_scope": "mmdet", "model": {**RETINA, "backbone": backbone}})
    cfg.model.bbox_head.anchor_generator = ANCHORS
    features = torch.randn(1, 8, 2, 2)
    old, new = (
        model.bbox_head.forward_single(features)[0].view(3, -1, 2, 2)
        for model in before_and_after(cfg)
    )
    torch.testing.assert_close(new[:, NEW], old[:, OLD])


def test_heads_of_another_width_start_afresh_and_whole():
    cfg = Config.fromfile(find_config(runs.DETECTOR))
    offered = model_for(cfg, LEARNED)[1].state_dict()
    heads.set_width(cfg, 8)
    matched = match(*model_for(cfg, LEARNED), offered, LEARNED, LEARNED)
    assert (matched.tensors, matched.fresh) == ({}, ["neck", "rpn_head", "bbox_head", "mask_head"])


@pytest.mark.slow
def test_a_work_folder_starts_a_run_on_reordered_classes_or_another_task(cli, small_swin, capfd):
    light = {**runs.SMALL, "crop": 64}
    data = runs.write_masks(Path("a"), range(5))
    first = mmswin.train(
        data=data, weights=small_swin, head_width=8, steps=2, work_dir="1", **light
    )
    image = torch.randn(1, 3, 64, 64)

    # As many classes, in another order, and a run that changes nothing.
    light |= {"weights": "1", "steps": 1, "lr": 1e-12}
    still = {**light["cfg_options"], "model.decode_head.norm_cfg.momentum": 0.0}
    data = runs.write_masks(
        Path("b"), range(5), ("blue", "background", "red"), lambda x: (x + 1) % 3
    )
    second = mmswin.train(data=data, work_dir="2", **{**light, "cfg_options": still})
    torch.testing.assert_close(second.module(image), first.module(image)[:, [2, 0, 1]])
    assert "backbone, decode_head; of the classes, blue, background, red" in capfd.readouterr().out

    # The hook stays in the config, where it must leave the trained model alone: in a test,
    cfg = Config.fromfile("2/upernet_swin-t_finetune.py")
    cfg.load_from, cfg.work_dir = str(second.checkpoint), "stock"
    runner = Runner.from_cfg(copy.deepcopy(cfg))
    runner.load_or_resume()
    torch.testing.assert_close(runner.model.state_dict(), second.module.state_dict())
    # and as the start of another run.
    again = mmswin.train(cfg.filename, work_dir="4", cfg_options={"load_from": cfg.load_from})
    torch.testing.assert_close(again.module(image), second.module(image))

    light["cfg_options"] = {**light["cfg_options"], "resume": True}  # but not from --weights
    detector = mmswin.train(data=runs.write_boxes(Path("c"), range(5)), work_dir="3", **light)
    assert "backbone; not neck, rpn_head" in capfd.readouterr().out
    torch.testing.assert_close(*(each.module.backbone.state_dict() for each in (detector, first)))


def test_a_missing_source_is_named_before_the_data_is_adapted(cli):
    data = runs.write_masks(Path("d"), range(5))
    assert "gone.pth does not exist" in cli(
        "train", "--data", data, "--weights", "gone.pth", fails=True
    )
    assert not Path("work_dirs").exists()


def test_a_recipe_keeps_its_norms_and_padding_with_a_classifiers_weights(plan):
    torch.save(libraries.timm_swin(1).model.state_dict(), "timm.pth")
    cfg, _ = plan("--data", runs.write_boxes(Path("d"), range(5)), "--weights", "timm.pth")
    assert cfg.model.backbone.embed_dims == libraries.WIDTH
    assert not cfg.model.backbone.keys() & {"norm_indices", "pad_after_shift"}


def test_options_say_what_a_v2s_weights_do_not_show(plan):
    torch.save(libraries.timm_swin(2).model.state_dict(), "v2.pth")
    given = "--data", runs.write_masks(Path("d"), range(5)), "--weights", "v2.pth", "--cfg-options"
    cfg, _ = plan(
        *given, "model.backbone.window_size=4", "model.backbone.pretrained_window_sizes=0"
    )
    assert (cfg.model.backbone.type, cfg.model.backbone.window_size) == (
        "mmswin.SwinTransformerV2",
        4,
    )


def test_options_that_replace_the_hooks_leave_classes_matched_by_name(plan):
    stored = Path(__file__).parents[1] / "stored/0.2.0/segmentor"
    given = "--data", runs.write_masks(Path("d"), range(5)), "--weights", stored
    cfg, _ = plan(stored / "segmentor.py", *given, "--cfg-options", "custom_hooks=[]")
    assert [hook.type for hook in cfg.custom_hooks] == ["mmswin.MatchingHeadsHook"]


@pytest.mark.parametrize(
    ("backbone", "afresh"),
    [
        (
            {"type": "ResNet", "frozen_stages": 1, "init_cfg": {"checkpoint": "a.pth"}},
            {"type": "ResNet", "frozen_stages": -1, "init_cfg": None, "norm_eval": False},
        ),
        ({"pretrained": True}, {"pretrained": False, "init_cfg": None}),  # mmpretrain's timm models
    ],
)
def test_no_weights_means_none_and_nothing_frozen(backbone, afresh):
    cfg = Config({"model": {"backbone": backbone}})
    assert "the backbone from" in weights.describe(cfg, None)
    assert "from scratch" in weights.describe(cfg, weights.start_from(cfg, "none"))
    assert cfg.model.backbone == afresh
