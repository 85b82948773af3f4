"""`--steps`, `--epochs`, `--crop`, `--freeze` and `--head-width`, on configs that are no recipe."""

from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmswin.config.adaptation import heads
from mmswin.runs.trained import build_model
from mmswin.runs.work_folder import last_checkpoint
from tests.finetune.test_recipes import built
from tests.model import runs

CASCADE, UPERNET = "cascade-mask-rcnn_swin-t_fpn_3x_coco", "upernet_swin-t_160k_ade20k-512x512"


def test_steps_end_a_config_that_counts_epochs(plan):
    cfg, _ = plan(CASCADE, "--data", runs.write_boxes(Path("d"), range(20)), "--steps", 180)
    assert dict(cfg.train_cfg) == {
        "type": "IterBasedTrainLoop",
        "max_iters": 180,
        "val_interval": 8,
    }
    warmup, decay = cfg.param_scheduler
    assert (warmup.end, decay.milestones, decay.by_epoch) == (18, [135, 165], False)  # 27, 33 of 36
    saving = cfg.default_hooks.checkpoint
    assert (saving.by_epoch, saving.interval) == (False, 8)


@pytest.mark.slow
@pytest.mark.parametrize("hooks", ["", "dict(type='EMAHook', begin_epoch=2)"])
def test_such_a_run_stops_within_an_epoch_also_if_a_hook_waits_for_one(cli, hooks):
    config = runs.write_classifier_config(Path("classifier.py"))
    config.write_text(f"{config.read_text()}custom_hooks = [{hooks}]")
    data = runs.write_classes(Path("d"), range(5))
    assert "Validation: " in cli("train", config, "--data", data, "--steps", 6, "--work-dir", "run")
    saved = torch.load(last_checkpoint("run"), weights_only=False)
    assert saved["meta"]["iter"] == 6
    if hooks:  # it averaged the two steps of the second epoch
        assert saved["ema_state_dict"]["steps"] == 2


def test_the_flags_serve_a_configs_own_data_at_its_own_rate(plan, scenes, small_swin):
    own = runs.SEGMENTOR, "--cfg-options", f"data_root={scenes}"
    before = plan(*own)[0]
    flags = "--epochs", 30, "--crop", 40, "--head-width", 16, "--freeze", 1, "--weights", small_swin
    cfg, output = plan(*own, *flags)
    steps = 30 * 8 // before.train_dataloader.batch_size
    assert cfg.train_cfg.max_iters == steps
    assert str(small_swin) in output
    assert cfg.optim_wrapper == before.optim_wrapper
    assert cfg.auto_scale_lr == before.auto_scale_lr
    assert (cfg.model.decode_head.channels, cfg.model.backbone.frozen_stages) == (16, 1)
    assert built(cfg, "train")[0]["inputs"].shape[1:] == (40, 40)


@pytest.mark.parametrize(
    ("config", "write", "tested"),
    [
        (CASCADE, runs.write_boxes, 800),
        (UPERNET, runs.write_masks, 512),
        ("swin-t_300e_in1k-224x224", runs.write_classes, 96),
    ],
)
def test_crop(plan, config, write, tested):
    cfg, _ = plan(config, "--data", write(Path("d"), range(5)), "--crop", 96)
    assert {tuple(each["inputs"].shape[1:]) for each in built(cfg, "train")} == {(96, 96)}
    assert built(cfg, "test")[0]["inputs"].shape[1:] == (tested, tested)
    assert cfg.model.get("data_preprocessor", {}).get("size") in (None, (96, 96))


def test_sliding_windows_take_the_crops_size_and_keep_their_overlap(plan):
    cfg, _ = plan(UPERNET, "--data", runs.write_masks(Path("d"), range(5)), "--crop", 96)
    assert cfg.model.test_cfg == {"mode": "whole", "crop_size": (96, 96), "stride": (64, 64)}


@pytest.mark.parametrize(
    ("config", "write"),
    [
        (CASCADE, runs.write_boxes),
        ("atss_swin-t_fpn_3x_coco", runs.write_boxes),
        ("htc++_swin-b_fpn_6x_coco", runs.write_boxes),
        ("reppoints-v2_swin-t_bifpn_3x_coco", runs.write_boxes),
        (UPERNET, runs.write_masks),
    ],
)
def test_no_layer_stays_wide(plan, config, write):
    cfg, _ = plan(config, "--data", write(Path("d"), range(5)), "--head-width", 64)
    with DefaultScope.overwrite_default_scope(cfg.default_scope), torch.device("meta"):
        model = build_model(cfg).eval()
        model.backbone = torch.nn.Identity()
    widths = {len(p) for p in model.parameters() if p.ndim == 4}
    assert max(widths) == 64


def test_a_width_fits_its_groups_and_leaves_the_backbones_alone():
    neck = {"in_channels": 2048, "out_channels": 512}  # as in YOLOF
    head = {"in_channels": 512, "norm_cfg": {"type": "GN", "num_groups": 32}}
    cfg = Config({"model": {"neck": neck, "bbox_head": head}})
    heads.set_width(cfg, 66)
    assert cfg.model.neck == {"in_channels": 2048, "out_channels": 66}
    assert cfg.model.bbox_head == {"in_channels": 66, "norm_cfg": {"type": "GN", "num_groups": 2}}


def test_heads_that_have_no_one_width_are_refused(cli):
    given = "--data", runs.write_boxes(Path("d"), range(5)), "--head-width", 64
    assert "--cfg-options" in cli("train", "sparse-rcnn_swin-t_fpn_3x_coco", *given, fails=True)
