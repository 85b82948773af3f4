"""configs/ablations."""

import copy
import math
from pathlib import Path

import pytest
import torch

import mmswin
from mmswin.errors import CheckpointError
from mmswin.runs.catalog import shipped_configs
from mmswin.runs.config import load_config
from mmswin.runs.training import train
from tests.configs.test_real_images import logged, shrink_the_work
from tests.configs.test_recipes import read
from tests.helpers import data_root

OPTIONS = {
    "no-shift": {"shift_size": 0},
    "no-pos": {"use_rel_pos_bias": False},
    "abs-pos": {"use_abs_pos_embed": True, "use_rel_pos_bias": False},
    "abs-rel-pos": {"use_abs_pos_embed": True},
    "no-query-key": {"use_query_key": False},
    "sliding": {"attn_method": "sliding"},
    "performer": {"attn_method": "performer", "use_abs_pos_embed": True},
    "padded": {"attn_method": "padded"},
}
IMAGENET = "swin-t{}_300e_in1k-224x224"
COCO, ADE = "cascade-mask-rcnn_swin-t{}_fpn_3x_coco", "upernet_swin-t{}_160k_ade20k-512x512"
TASKS = {
    ablation: [IMAGENET] if ablation == "performer" else [IMAGENET, COCO, ADE]
    for ablation in OPTIONS
}
WIDTHS = [8, 16, 32, 64]
SHRUNK = {
    "model.backbone.arch": None,
    "model.backbone.embed_dims": 8,
    "model.backbone.depths": (2, 2, 2, 2),
    "model.backbone.num_heads": (1, 2, 2, 4),
    "train_dataloader.batch_size": 2,
    "train_dataloader.num_workers": 0,
    "train_dataloader.persistent_workers": False,
    "train_dataloader.dataset.indices": 4,
    "train_cfg.max_epochs": 1,
    **dict.fromkeys(("val_cfg", "val_dataloader", "val_evaluator", "param_scheduler")),
    "default_hooks.logger.interval": 1,
    "randomness.seed": 0,
}
SHRUNK_HEADS = {
    IMAGENET: {
        "model.head": {"in_channels": 64, "num_classes": 4},
        "data_preprocessor.num_classes": 4,
    },
    COCO: {
        "model.neck": {"in_channels": WIDTHS, "out_channels": 8},
        "model.rpn_head": {"in_channels": 8, "feat_channels": 8},
        "model.train_cfg.rpn_proposal": {"nms_pre": 50, "max_per_img": 50},
        **{f"model.roi_head.{kind}_roi_extractor.out_channels": 8 for kind in ("bbox", "mask")},
        **{
            f"model.roi_head.{head}.{key}": 8
            for head in ("bbox_head.0", "bbox_head.1", "bbox_head.2", "mask_head")
            for key in ("in_channels", "conv_out_channels")
        },
    },
    ADE: {
        "model.decode_head": {"in_channels": WIDTHS, "channels": 8},
        "model.auxiliary_head": {"in_channels": 32, "channels": 8},
        "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 2},
    },
}


def test_there_is_a_config_for_each_published_figure():
    shipped = {name for name, file in shipped_configs().items() if file.parent.name == "ablations"}
    assert shipped == {task.format(f"-{name}") for name, tasks in TASKS.items() for task in tasks}


@pytest.mark.parametrize("task", [IMAGENET, COCO, ADE])
def test_each_differs_from_its_base_in_its_option_and_its_pretraining(task):
    def settings(name):
        cfg = read(name).to_dict()
        return cfg, cfg["model"].pop("backbone")

    base, base_backbone = settings(task.format(""))
    for ablation in (name for name, tasks in TASKS.items() if task in tasks):
        expected = base_backbone | OPTIONS[ablation]
        if task != IMAGENET and ablation != "padded":
            pretraining = IMAGENET.format(f"-{ablation}")
            file = f"work_dirs/{pretraining}/epoch_{read(pretraining).train_cfg.max_epochs}.pth"
            expected["init_cfg"] = {"type": "Pretrained", "checkpoint": file}
        assert settings(task.format(f"-{ablation}")) == (base, expected)


def shrunk(task, ablation, root, **more):
    options = {"data_root": root, **SHRUNK, **copy.deepcopy(SHRUNK_HEADS[task]), **more}
    cfg = load_config(task.format(f"-{ablation}"), options)
    if task != IMAGENET:
        shrink_the_work(cfg)
    return cfg


@pytest.mark.slow
@pytest.mark.parametrize(("ablation", "tasks"), [("sliding", [COCO]), ("no-shift", [ADE])])
def test_training_starts_from_the_ablations_classifier(
    ablation, tasks, assets, tmp_path, monkeypatch
):
    pytest.importorskip("mmpretrain")
    monkeypatch.chdir(tmp_path)
    for number, photo in enumerate(sorted((assets / "data/coco_mini/val2017").iterdir())[:4]):
        Path(f"photos/train/{number}").mkdir(parents=True)
        Path(f"photos/train/{number}/{photo.name}").symlink_to(photo)
    folders = {"train_dataloader.dataset.classes": list("0123")}
    runs = [shrunk(IMAGENET, ablation, "photos", **folders)]
    classifier = train(runs[0]).checkpoint
    classifier = classifier.rename(classifier.with_name("epoch_300.pth"))
    first = torch.load(classifier, weights_only=False)["state_dict"]

    for task in tasks:
        runs.append(shrunk(task, ablation, data_root(assets, task)))
        last = torch.load(train(runs[-1]).checkpoint, weights_only=False)["state_dict"]
        for key in (key for key in first if ".attn." in key or "absolute" in key):
            # Two steps move a weight by about twice the learning rate.
            assert 0 < (last[key] - first[key]).abs().max() < 5e-4, key
    for cfg in runs:
        losses = logged(Path(cfg.work_dir), "loss")
        assert len(losses) == 2
        assert all(0 < loss < math.inf for loss in losses)

    if ablation == "no-shift":  # which only the checkpoint's config shows
        assert mmswin.load_backbone(classifier).shift_sizes == (0, 0, 0, 0)


def test_missing_pretraining_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = read(ADE.format("-no-shift")).model.backbone
    backbone = mmswin.SwinTransformer(embed_dims=3, depths=(1,), init_cfg=settings.init_cfg)
    with pytest.raises(CheckpointError, match=r"(?s)no-shift.*does not exist.*init_cfg=None"):
        backbone.init_weights()
