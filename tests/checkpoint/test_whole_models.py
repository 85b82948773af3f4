"""A backbone inside a model: load_from, resuming, a model's init_cfg, and the two repairs."""

from argparse import Namespace
from collections import deque
from datetime import datetime, timedelta, timezone
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
import torch
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmengine.runner import CheckpointLoader, Runner, load_checkpoint
from mmengine.runner import checkpoint as mmengine_checkpoint
from safetensors.torch import save_file

from mmswin import distributions, load_backbone
from mmswin.backbones import arguments
from mmswin.compat.repairs import checkpoint_formats
from mmswin.errors import CheckpointError, UnknownArgumentError
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import (
    assert_same_state,
    image,
    mmpretrain_classifier,
    mmpretrain_swin,
    ours,
    prefixed,
    save,
    snapshot,
    torchvision_swin,
)
from tests.checkpoint.test_refusals import MakesFolder
from tests.helpers import SMALL, assert_all_close, randomise


class Model(BaseModel):
    def __init__(self, seed=0, init_cfg=None, **options):
        super().__init__(init_cfg=init_cfg)
        self.head = torch.nn.Linear(64, 1)  # loaded before the backbone has had its say
        self.backbone = ours(**options)
        randomise(self, seed)

    def forward(self, inputs, mode):
        return {"loss": self.head(self.backbone(inputs)[-1].mean((2, 3))).square().mean()}


def in_authors_layout(model):
    backbone = prefixed("backbone.", authors_layout(model.backbone.state_dict()))
    return backbone | prefixed("head.", model.head.state_dict())


def runner(model, folder, **options):
    loader = torch.utils.data.DataLoader([{"inputs": image(16)[0]}] * 4)
    return Runner(
        model,
        work_dir=str(folder),
        experiment_name=folder.name,  # or two runs in one second would share their logs
        train_dataloader=loader,
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "AdamW", "lr": 1e-3}},
        param_scheduler={"type": "MultiStepLR", "milestones": [1, 2]},
        default_scope="mmengine",
        randomness={"seed": 0},
        **options,
    )


@pytest.mark.parametrize("wrapper", ["", "module.", "_orig_mod.", "model.module."])
@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_load_checkpoint(tmp_path, log, wrapper, suffix):
    source, model, path = Model(), Model(seed=9), tmp_path / f"a{suffix}"
    state = prefixed(wrapper, in_authors_layout(source))
    save({"model": state}, path) if suffix == ".pth" else save_file(state, path)
    load_checkpoint(model, str(path), strict=True)
    assert_same_state(model.state_dict(), source.state_dict())
    assert log.warnings == []
    assert log.text.count(f"Loaded 125 tensors from {path}") == 1


@pytest.mark.parametrize("prefix", [None, "teacher."])
def test_a_models_init_cfg(tmp_path, prefix):
    source = Model()
    path = save(
        {"state_dict": prefixed(prefix or "", in_authors_layout(source))}, tmp_path / "a.pth"
    )
    model = Model(seed=9, init_cfg={"type": "Pretrained", "checkpoint": path, "prefix": prefix})
    model.init_weights()
    assert_same_state(model.state_dict(), source.state_dict())


def test_a_classifier_reaches_the_backbone_and_the_rest_is_reported(tmp_path, capsys):
    source, model = ours(), Model(seed=9)
    path = save({"model": authors_layout(source.state_dict(), classifier=True)}, tmp_path / "a.pth")
    load_checkpoint(model, path)
    assert_same_state(model.backbone.stages.state_dict(), source.stages.state_dict())
    warning = capsys.readouterr().out
    assert "missing keys in source state_dict: head.weight, head.bias, backbone.norm0" in warning


def test_a_classifier_fills_mmpretrains_classifier(tmp_path, log):
    backbone = {"type": "mmswin.SwinTransformer", **SMALL, "window_size": 4}
    backbone |= {"out_indices": (3,), "small_map": "shrink"}
    model = mmpretrain_classifier(pytest.importorskip("mmpretrain.models"), backbone).eval()
    source = torchvision_swin(1).model
    load_checkpoint(model, save(source.state_dict(), tmp_path / "a.pth"), strict=True)
    assert_all_close([model(image())], [source(image())])


@pytest.mark.parametrize(
    ("backbone", "reason"),
    [
        (prefixed("backbone.", ours(depths=(2, 2, 1, 2)).state_dict()), "too shallow"),
        ({"backbone.layer1.0.conv1.weight": torch.ones(1)}, "looks like a ResNet"),
        ({"layer1.0.conv1.weight": torch.ones(1)}, "nothing under 'backbone.'.* has layer1"),
        ({}, "nothing under 'backbone.'"),
    ],
)
def test_after_a_refusal_the_heads_are_unchanged_too(tmp_path, backbone, reason):
    model = Model(seed=9)
    before = snapshot(model)
    state = backbone | prefixed("head.", Model().head.state_dict())
    path = save({"state_dict": state}, tmp_path / "wrong.pth")
    with pytest.raises(CheckpointError, match=rf"wrong\.pth .*{reason}"):
        load_checkpoint(model, path)
    assert_same_state(model.state_dict(), before)

    # Without the repair it is still refused, but too late for the head.
    with pytest.raises(CheckpointError, match=reason):
        mmengine_checkpoint.load_state_dict.__wrapped__(model, state)
    assert not torch.equal(model.head.weight, before["head.weight"])


def test_heads_alone_may_follow_a_loaded_backbone():
    model, source = Model(seed=9), Model()
    model.backbone.load_state_dict(source.backbone.state_dict())
    model.load_state_dict(prefixed("head.", source.head.state_dict()), strict=False)
    assert_same_state(model.state_dict(), source.state_dict())
    with pytest.raises(CheckpointError, match="nothing under"):
        model.load_state_dict({"fc.weight": torch.ones(1)}, strict=False)


def test_v2_in_another_window_than_its_saved_config_is_warned_about(tmp_path, log):
    cfg = "model = dict(backbone=dict(type='mmswin.SwinTransformerV2', window_size=4))"
    content = {"meta": {"cfg": cfg}, "state_dict": Model(version=2).state_dict()}
    load_checkpoint(Model(version=2), path := save(content, tmp_path / "a.pth"))
    assert log.warnings == []
    load_checkpoint(Model(version=2, window_size=6), path)
    (warning,) = log.warnings
    assert "pretrained_window_sizes=(4, 4, 4, 4)" in warning


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, log):
    with torch.enable_grad():
        unbroken = runner(Model(), tmp_path / "unbroken")
        unbroken.train()
        content = torch.load(tmp_path / "unbroken/epoch_1.pth", weights_only=False)
        content["meta"]["config"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
        content["extra"] = MakesFolder(tmp_path / "ran")
        path = save(content, tmp_path / "a.pth")
        resumed = runner(Model(seed=9), tmp_path / "resumed", load_from=path, resume=True)
        resumed.train()
    assert_same_state(resumed.model.state_dict(), unbroken.model.state_dict())
    histories = [run.message_hub.get_scalar("train/loss") for run in (resumed, unbroken)]
    assert histories[0] is not histories[1]
    assert histories[0].data[0].tolist() == histories[1].data[0].tolist()
    assert histories[0].statistics("mean") == histories[1].mean()
    assert not (tmp_path / "ran").exists()
    assert "were not loaded" not in log.text


def test_a_skipped_part_of_the_training_state_is_named(tmp_path, log):
    content = {"state_dict": {}, "optimizer": {"hook": MakesFolder(tmp_path / "ran")}}
    CheckpointLoader.load_checkpoint(save(content, tmp_path / "a.pth"))
    assert "mkdir" in log.warnings[0]


def test_mmengine_alone_refuses_or_runs_what_the_repair_reads(tmp_path):
    path = save({"model": {}, "config": MakesFolder(tmp_path / "ran")}, tmp_path / "a.pth")
    assert "model" in CheckpointLoader.load_checkpoint(path)
    assert not (tmp_path / "ran").exists()
    if torch.__version__ >= (2, 6) and not distributions.is_fork():
        with pytest.raises(Exception, match="Weights only load failed"):
            mmengine_checkpoint.load_from_local(path, "cpu")
    else:
        mmengine_checkpoint.load_from_local(path, "cpu")
        assert (tmp_path / "ran").exists()


def test_the_reader_gives_way_to_torchs_switch(monkeypatch):
    assert checkpoint_formats.REPAIR.is_needed()
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    assert not checkpoint_formats.REPAIR.is_needed()


def test_plain_data_is_read_as_it_was_saved(tmp_path, log):
    meta = {
        "config": "a = 1",
        "paths": [Path("/data/coco"), PureWindowsPath("C:/data")],
        "args": Namespace(rate=0.1, model=SimpleNamespace(depth=50)),
        "recent": deque([1, 2], maxlen=5),
        "epochs": range(1, 12),
        "saved": datetime(2024, 5, 6, tzinfo=timezone(timedelta(hours=2))),
    }
    content = {"state_dict": {}, "meta": meta}
    assert CheckpointLoader.load_checkpoint(save(content, tmp_path / "a.pth")) == content
    assert log.warnings == []

    meta["args"].hook = deque([MakesFolder(tmp_path / "ran")])
    CheckpointLoader.load_checkpoint(save(content, tmp_path / "a.pth"))
    assert "mkdir" in log.warnings[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_the_hinted_arguments_reproduce_mmpretrains_classifier(tmp_path, version):
    with pytest.raises(UnknownArgumentError, match=r"small_map='shrink', out_indices=\(3,\)"):
        ours(version, img_size=128)
    source = mmpretrain_swin(version).model
    backbone = {"type": "mmswin.SwinTransformer" + "V2" * (version == 2), **SMALL, "window_size": 4}
    backbone |= {"small_map": "shrink", "out_indices": (3,)}
    model = mmpretrain_classifier(pytest.importorskip("mmpretrain.models"), backbone).eval()
    load_checkpoint(model, save(source.state_dict(), tmp_path / "a.pth"), strict=True)
    for x in (image(), image(160, 200)):
        assert_all_close([*model.backbone(x), model(x)], [*source.backbone(x), source(x)])


def test_a_detectors_defaults_under_mmpretrain_are_warned_about_once(tmp_path, log):
    pytest.importorskip("mmpretrain")
    arguments._warn_once_of_defaults.cache_clear()
    with DefaultScope.overwrite_default_scope("mmdet"):
        path = save(ours().state_dict(), tmp_path / "a.pth")
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        ours(out_indices=(0, 1, 2, 3))
        ours(small_map="shrink")
        load_backbone(path)
        assert log.warnings == []
        ours()
        ours(2)
    (warning,) = log.warnings
    assert "small_map='shrink', out_indices=(3,)" in warning
