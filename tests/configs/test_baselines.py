"""The DeiT, ResNeXt and ResNeSt baselines, shrunk, on real COCO and ADE20K images."""

import math

import pytest
import torch
from mmengine.optim import build_optim_wrapper

from mmswin.backbones import DeiT
from mmswin.errors import ConfigError
from mmswin.runs import preflight
from mmswin.runs.config import load_config
from mmswin.runs.training import train
from mmswin.settings import nested_dicts
from tests.configs.test_real_images import logged, shrink_the_work, two_steps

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
        ("cascade-mask-rcnn_x101-32x4d_fpn_3x_coco", {"depth": 50}, {}, "coco/segm_mAP"),
        ("upernet_x101-32x4d_160k_ade20k-512x512", {"depth": 50}, NARROW_HEADS, "mIoU"),
        ("upernet_s101_160k_ade20k-512x512", {"depth": 50}, NARROW_HEADS, "mIoU"),
    ],
)
def test_baselines_take_steps_and_evaluate(real_data, tmp_path, config, backbone, changes, metric):
    options = two_steps(real_data(config)) | {"model.backbone": backbone} | changes
    cfg = load_config(config, options, tmp_path)
    shrink_the_work(cfg, by=8)
    for part in nested_dicts([cfg.model.get(name) for name in ("neck", "rpn_head", "roi_head")]):
        part.update({key: 16 for key in part if key.endswith("channels") and part[key] == 256})
    assert train(cfg).metrics[metric] >= 0
    losses = logged(tmp_path, "loss")
    assert len(losses) == 2
    assert all(0 < loss < math.inf for loss in losses)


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


def test_a_neck_made_for_another_deit_is_refused():
    model = torch.nn.ModuleDict({"backbone": DeiT(**DEIT)})
    with pytest.raises(ConfigError, match=r"but the backbone gives \[32, 32, 32, 32\]"):
        preflight.require_widths(load_config("cascade-mask-rcnn_deit-s_fpn_3x_coco"), model)
