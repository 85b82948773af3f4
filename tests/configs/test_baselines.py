"""The DeiT and ResNeSt baselines, shrunk, on real COCO and ADE20K images."""

import math

import pytest
import torch
from mmengine.optim import build_optim_wrapper

from mmswin.backbones import DeiT
from mmswin.runs.config import load_config
from mmswin.runs.evaluation import evaluate
from mmswin.runs.training import train
from tests.configs.test_real_images import logged, shrink_the_work
from tests.helpers import data_root

pytestmark = pytest.mark.slow

DEIT = {"arch": None, "embed_dims": 32, "num_layers": 4, "with_cp": True}
NARROW_HEADS = {"model.decode_head.channels": 16, "model.auxiliary_head.channels": 16}


@pytest.mark.parametrize(
    ("config", "backbone", "changes", "metric"),
    [
        (
            "cascade-mask-rcnn_deit-s_fpn_3x_coco",
            DEIT,
            {"model.neck.in_channels": [32] * 4},
            "coco/segm_mAP",
        ),
        (
            "upernet_deit-s_160k_ade20k-512x512",
            DEIT,
            {"model.decode_head.in_channels": [32] * 4, "model.auxiliary_head.in_channels": 32}
            | NARROW_HEADS,
            "mIoU",
        ),
        ("upernet_s101_160k_ade20k-512x512", {"depth": 50}, NARROW_HEADS, "mIoU"),
    ],
)
def test_baselines_take_steps_and_evaluate(assets, tmp_path, config, backbone, changes, metric):
    options = {
        "data_root": data_root(assets, config),
        "model.backbone": {"init_cfg": None, **backbone},
        "train_cfg": {"_delete_": True, "by_epoch": False, "max_iters": 2, "val_interval": 2},
        "val_dataloader.dataset.indices": 1,
        "default_hooks.checkpoint": {"by_epoch": False, "interval": 2, "save_optimizer": False},
        "default_hooks.logger.interval": 1,
        "log_processor.by_epoch": False,
        "randomness.seed": 0,
    }
    cfg = load_config(config, options | changes, tmp_path)
    shrink_the_work(cfg)
    trained = train(cfg)
    losses = logged(tmp_path, "loss")
    assert len(losses) == 2
    assert all(0 < loss < math.inf for loss in losses)
    cfg.test_dataloader = cfg.val_dataloader
    assert evaluate(cfg, str(trained.checkpoint))[metric] == trained.metrics[metric] >= 0


@pytest.mark.parametrize(
    "config", ["cascade-mask-rcnn_deit-s_fpn_3x_coco", "upernet_deit-s_160k_ade20k-512x512"]
)
def test_the_recipes_exempt_from_decay_what_deit_declares(config):
    backbone = DeiT(**DEIT)
    model = torch.nn.ModuleDict({"backbone": backbone})
    groups = build_optim_wrapper(model, load_config(config).optim_wrapper).optimizer.param_groups
    free = {id(each) for group in groups if not group["weight_decay"] for each in group["params"]}
    assert {
        n for n, p in backbone.named_parameters() if id(p) in free
    } == backbone.no_weight_decay()
