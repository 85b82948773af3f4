"""Work folders that earlier versions wrote still open whole, and their runs go on."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope
from safetensors.torch import load_file

import mmswin
from mmswin.runs.config import load_config
from mmswin.runs.work_folder import last_checkpoint
from tests.data import sets

RUNS = sorted(file.parent for file in Path(__file__).parent.glob("*/*/last_checkpoint"))
WRITERS = {
    "masks": sets.write_pairs,
    "boxes": sets.write_coco,
    "classes": lambda root: sets.write_folders(root, count=3),
}
each_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")


def saved(folder):
    return torch.load(last_checkpoint(folder), weights_only=False)


def test_the_first_versions_runs_are_there():
    names = {run.name for run in RUNS if run.parent.name == "0.1.0"}
    assert names == {"classifier", "detector", "equivariant", "segmentor"}


@each_run
def test_the_weights_mean_what_they_meant(run):
    cfg, expected = load_config(run / f"{run.name}.py"), load_file(run / "features.safetensors")
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        model = MODELS.build(cfg.model).eval()
    model.load_state_dict(saved(run)["state_dict"])
    image = expected.pop("input")
    if side := cfg.model.backbone.get("img_size"):
        image = torch.nn.functional.interpolate(image, side)
    features = {str(stage): value for stage, value in enumerate(model.backbone(image))}
    torch.testing.assert_close(features, expected, rtol=0, atol=1e-4)


@each_run
def test_the_checkpoint_alone_gives_its_configs_model(run, tmp_path):
    model = mmswin.load(shutil.copy(last_checkpoint(run), tmp_path))
    assert list(model.classes) == list(saved(run)["meta"]["dataset_meta"]["classes"])
    torch.testing.assert_close(model.module.state_dict(), dict(saved(run)["state_dict"]))
    with_config = mmswin.load(run, run / f"{run.name}.py")
    assert with_config.metrics.keys() == json.loads((run / "curves.json").read_text()).keys() - {
        "loss"
    }
    ours, theirs = (each.predict(sets.photo(), 0).as_dict() for each in (model, with_config))
    assert ours == theirs


@each_run
def test_the_runs_own_images_stay_out_of_a_test(cli, run):
    folder = shutil.copytree(run, Path("moved"))
    WRITERS[Path(load_config(run / f"{run.name}.py").data_root).name](Path("data"))
    if run.parent.name != "0.1.0":  # whose checkpoints record no images, and need their lists
        shutil.rmtree(folder / "data_lists")
        sets.save(Path("data/images/stray.png"), sets.photo(9))
    assert "left out (--split all)" in cli("test", folder, "--data", "data")


@pytest.mark.slow
@each_run
def test_the_run_continues_elsewhere(cli, run):
    folder = shutil.copytree(run, Path("moved"))
    config = folder / f"{run.name}.py"
    cfg = load_config(config)
    WRITERS[Path(cfg.data_root).name](Path("data"))
    length = "max_iters" if "max_iters" in cfg.train_cfg else "max_epochs"
    options = ["data_root=data", f"train_cfg.{length}={2 * cfg.train_cfg[length]}"]
    cli("train", config, "--resume", "--work-dir", folder, "--cfg-options", *options)

    before, after = saved(run), saved(folder)
    steps = 2 * before["meta"]["iter"]
    assert after["meta"]["iter"] == steps
    assert max(state["step"] for state in after["optimizer"]["state"].values()) == steps
    losses = [json.loads((each / "curves.json").read_text())["loss"] for each in (run, folder)]
    assert losses[1][: len(losses[0])] == losses[0]
