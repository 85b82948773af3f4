"""A user's mistake ends in a message with the remedy and a non-zero exit, never a traceback."""

import re
import shutil
from pathlib import Path

import pytest

from mmswin.cli.options import spell_out
from mmswin.config.overrides import parse_options
from mmswin.runs.catalog import shipped_configs
from mmswin.runs.config import load_config

CONFIG = "upernet_swin-micro_shapes"
DETECTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train upernet_swin-t_160k_ade20k", "Did you mean upernet_swin-t_160k_ade20k-512x512"),
        (f"train mine/{CONFIG}.py", "neither a file nor a shipped name"),
        ("train syntax.py", "Cannot read the config syntax.py: SyntaxError"),
        ("train orphan.py", "Cannot read the config orphan.py.*nowhere.py"),
        ("train empty.py", "empty.py defines no model"),
        (f"test weights.pth {CONFIG}", "CONFIG comes before CHECKPOINT"),
        ("train upernet_swin-t_160k_ade20k-512x512", "needs data/ade/.*data_root=DIR"),
        ("train cascade-mask-rcnn_r50_fpn_3x_coco", "needs data/coco/annotations/instances_train"),
        (f"train {CONFIG} --cfg-options lr=0.1", "lr would change nothing.*optim_wrapper"),
        (f"train {CONFIG} --cfg-options train_pipeline.2.prob=0", "would change nothing"),
        (f"train {CONFIG} --cfg-options modle.x=1", "Did you mean 'model'"),
        (f"train {CONFIG} --cfg-options model", "takes KEY=VALUE"),
        (f"train {CONFIG} --cfg-options model.x=[1,2", "Cannot read --cfg-options"),
        (f"train {CONFIG} DATA model.backbone.embed_dim=8", "use 'embed_dims'"),
        (f"train {CONFIG} DATA model.decode_head.type=UperHead", "Cannot build .*UperHead"),
        (f"train {CONFIG} DATA train_cfg.max_iter=2", "max_iter"),
        (f"train {CONFIG} DATA optim_wrapper.optimizer.rate=1", "optimiser.*rate"),
        (f"train {CONFIG} DATA train_dataloader.batch_size=1", "cannot train on one image.*GN"),
        (f"train {CONFIG} DATA train_dataloader.dataset.img_suffix=.jpg", "no usable image"),
        (
            f"train {DETECTOR} DATA train_dataloader.dataset.metainfo.classes=[cat]",
            "no usable image",
        ),
        (f"train {CONFIG} DATA --work-dir empty.py", "Cannot use empty.py as a folder"),
        (f"train {CONFIG} DATA --resume iter_9.pth", "iter_9.pth does not exist.*weights.pth"),
        (f"train {CONFIG} DATA --resume runs/typo", "runs/typo: there is no such folder"),
        (f"train {CONFIG} DATA --resume .", "that folder has no last_checkpoint"),
        ("train notepad.py", "byte-order mark.*UTF-8"),
        (f"train {CONFIG} DATA launcher=pytorch", "with --launcher"),
        (f"train {CONFIG} DATA model.decode_head.num_classes=3", "is 3, but .* has 4 classes"),
        (f"train {DETECTOR} DATA model.roi_head.bbox_head.1.num_classes=2", "bbox_head.1.num_cl"),
        (f"train {CONFIG} DATA model.backbone.embed_dims=64", r"gives \[64, 128, 256, 512\]"),
        (f"train {DETECTOR} DATA model.backbone.out_indices=(1,2,3)", "neck.in_channels is"),
        (f"train {CONFIG} DATA model.backbone.pretrained=gone.pth", "gone.pth does not exist"),
        (f"train {CONFIG} DATA train_cfg.max_iters=1 model.test_cfg.mode=sliding", "got sliding"),
        (f"train {CONFIG} DATA train_cfg.max_iters=9 optim_wrapper.optimizer.lr=1e30", "diverged"),
        (f"train {CONFIG} --launcher torchrun", "--launcher must be one of"),
        (f"train {CONFIG} --launcher pytorch", "torchrun starts, and it did not"),
        (f"train {CONFIG} --fsdp", "this is the only one"),
        (f"train {CONFIG} --amp bf16", "--amp='bf16' is not one of .*'bfloat16'"),
        (f"train {CONFIG} --accumulate --scale-lr", "not both"),
        (f"train {CONFIG} --accumulate DATA train_dataloader.batch_size=3", "4 images from .* 3"),
        (
            f"train {CONFIG} DATA optim_wrapper.constructor=DefaultOptimWrapperConstructor "
            "optim_wrapper.paramwise_cfg.layer_decay_rate=0.9",
            "layer_decay_rate would change nothing.*ComposingConstructor",
        ),
        (f"test {CONFIG} weights.pth DATA", "weights.pth"),
        (f"predict {CONFIG} weights.pth cat.jpg --out o", "cat.jpg does not exist"),
        (f"predict {CONFIG} weights.pth", "Name an image after weights.pth"),
        (f"test {CONFIG}", "no weights are published"),
        (f"test {CONFIG} weights.pth --config {CONFIG}", "Name one MODEL"),
        (f"predict {CONFIG} weights.pth empty.py --out o --device gpu", "--device gpu cannot"),
    ],
)
def test_mistake(cli, scenes, command, message):
    Path("syntax.py").write_text("model = dict(")
    Path("orphan.py").write_text("_base_ = 'nowhere.py'")
    Path("empty.py").touch()
    Path("notepad.py").write_text("model = {}", encoding="utf-8-sig")
    Path("weights.pth").write_text("not weights")
    data = ["--cfg-options", f"data_root={scenes}"]
    words = [part for word in command.split() for part in (data if word == "DATA" else [word])]
    assert re.search(f"error: .*{message}", cli(*words, fails=True))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_bad_image_in_the_data_is_named(cli, scenes, fault, workers):
    shutil.copytree(scenes, "data")
    image = Path("data/images/train/0003.png")
    image.unlink() if fault == "missing" else image.write_text("no image")
    options = ["data_root=data", "train_cfg.max_iters=4", f"train_dataloader.num_workers={workers}"]
    output = cli("train", DETECTOR, "--cfg-options", *options, fails=True)
    assert re.search(r"error: .*data/images/train/0003\.png", output)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("c --cfg-options a=1 b=2 --amp", "c --cfg-options a=1 --cfg-options b=2 --amp auto"),
        ("--amp c", "--amp auto c"),
        ("--amp bfloat16 c", "--amp bfloat16 c"),
        ("--cfg-options a=1 c x=y.pth", "--cfg-options a=1 c x=y.pth"),
        ("c --cfg-options=a=1 b=2", "c --cfg-options a=1 --cfg-options b=2"),
        ("c --resume", "c --resume auto"),
        ("--resume c.py", "--resume auto c.py"),
        ("c --resume epoch_1.pth", "c --resume epoch_1.pth"),
    ],
)
def test_openmmlab_habits_are_understood(typed, meant):
    assert spell_out(typed.split()) == meant.split()


def test_data_root_moves_data_sets_and_evaluators_and_stays_text():
    root = "/sets/a, b's [1]"
    cfg = load_config("cascade-mask-rcnn_r50_fpn_3x_coco", parse_options([f"data_root={root}"]))
    assert "data/coco" not in cfg.pretty_text
    assert cfg.test_dataloader.dataset.data_root == root
    assert cfg.test_evaluator.ann_file == f"{root}/annotations/instances_val2017.json"


def test_a_setting_that_probably_does_nothing_gets_a_warning(tmp_path, capsys):
    child = tmp_path / "child.py"
    child.write_text(f"_base_ = {str(shipped_configs()[DETECTOR])!r}\ndata_root = '/sets/mine'")
    load_config(child, {"model.test_cfg.score_thr": 0.9})
    warnings = capsys.readouterr().err
    assert "data sets still read work_dirs/demo/scenes" in warnings
    assert "model.test_cfg has rpn, rcnn" in warnings

    cfg = load_config(child, {"data_root": "/sets/x", "model.train_cfg.rcnn.0.mask_size": 14})
    assert cfg.val_evaluator.ann_file == "/sets/x/val.json"
    assert capsys.readouterr().err == ""


def test_list_shows_every_config_with_its_description(cli):
    output = cli("list")
    for name in shipped_configs():
        assert re.search(rf"^  {re.escape(name)} +[A-Z].*\.$", output, re.M), name
