"""A toolbox's backbone gets its pretrained weights whole, and no damaged file loads."""

import copy
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS

from mmswin.checkpoint.foreign import require_fit
from mmswin.checkpoint.read import read_checkpoint
from mmswin.errors import CheckpointError
from mmswin.runs.config import load_config
from mmswin.runs.training import train

NARROW = {"depth": 50, "base_channels": 4, "stem_channels": 4}
RESNET = {"type": "mmdet.ResNet", **NARROW}
GROUPED = {"type": "mmdet.ResNeXt", **NARROW, "groups": 2, "base_width": 32}
SWIN = {"type": "mmdet.SwinTransformer", "embed_dims": 8, "num_heads": (1, 1, 1, 1)}
CONTEXT = {"cfg": {"type": "ContextBlock", "ratio": 0.5}, "position": "after_conv3"}


def classifier_weights(backbone):
    state = MODELS.build(copy.deepcopy(backbone)).state_dict()
    kept = {key: value for key, value in state.items() if not key.startswith("norm")}
    return {**kept, "fc.weight": torch.zeros(3, 4)}


@pytest.mark.parametrize(
    ("saved", "changes"),
    [
        (RESNET, {"in_channels": 5}),
        (RESNET, {"dcn": {"type": "DCNv2"}, "stage_with_dcn": (False, True, True, True)}),
        (RESNET, {"plugins": [CONTEXT]}),
        (
            RESNET,
            {"num_stages": 3, "strides": (1, 2, 2), "dilations": (1, 1, 1), "out_indices": (2,)},
        ),
        (SWIN, {}),
    ],
)
def test_parts_that_a_detector_adds_or_leaves_out_are_expected(saved, changes):
    require_fit(MODELS.build(copy.deepcopy(saved | changes)), classifier_weights(saved), "a.pth")


@pytest.mark.parametrize(
    ("saved", "changes", "example"),
    [
        (GROUPED, {"groups": 1}, "layer1.0.conv1.weight, of shape"),
        (RESNET, {"deep_stem": True}, "stem.0.weight, which the file lacks"),
        (RESNET, {"depth": 101}, "layer3.6.conv1.weight, which the file lacks"),
        (RESNET, {"norm_cfg": {"type": "GN", "num_groups": 2}}, "layer1.0.gn1.weight"),
        (SWIN, RESNET, "conv1.weight"),
    ],
)
def test_weights_of_another_backbone_are_refused(saved, changes, example):
    backbone = changes if "type" in changes else saved | changes
    with pytest.raises(CheckpointError, match=f"would stay random, such as {example}"):
        require_fit(MODELS.build(copy.deepcopy(backbone)), classifier_weights(saved), "a.pth")


@pytest.mark.parametrize("by", ["init_cfg", "load_from"])
def test_a_run_stops_unless_its_backbone_loads_whole(scenes, tmp_path, by):
    file, weights = str(tmp_path / "grouped.pth"), classifier_weights(GROUPED)
    prefix = "backbone." * (by == "load_from")
    torch.save({prefix + key: value for key, value in weights.items()}, file)

    def run(groups):
        changes = {"data_root": str(scenes), "train_cfg.max_iters": 1}
        cfg = load_config(
            "cascade-mask-rcnn_swin-micro_fpn_shapes", changes, tmp_path / f"{groups}"
        )
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        cfg.model.backbone, cfg.model.neck.in_channels = (
            {**GROUPED, "groups": groups},
            [16, 32, 64, 128],
        )
        if by == "init_cfg":
            cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": file}
        else:
            cfg.load_from = file
        with torch.enable_grad():
            return train(cfg)

    with pytest.raises(CheckpointError, match=r"grouped\.pth does not fit this ResNeXt"):
        run(groups=4)
    assert run(groups=2).checkpoint


def test_zeros_inside_a_tensor_are_noticed(tmp_path):
    torch.save({"weight": torch.ones(20_000)}, file := tmp_path / "a.pth")
    content = file.read_bytes()
    Path(file).write_bytes(content[:30_000] + bytes(16_384) + content[46_384:])
    with pytest.raises(CheckpointError, match="is damaged: the checksum"):
        read_checkpoint(file)
