"""The plot that training leaves."""

import json
from pathlib import Path

import pytest
from PIL import Image

from mmswin.runs.hooks.curves import plot

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _real_plots(monkeypatch):
    monkeypatch.setattr("mmswin.runs.hooks.curves.plot", plot)


def logged(name):
    """What mmengine's own logger recorded, by step; a later run replaces an earlier one."""
    files = sorted(Path("run").glob("*/vis_data/scalars.json"))
    entries = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return {entry["step"]: entry[name] for entry in entries if name in entry}


def test_the_points_are_the_logs_and_a_resumed_run_redoes_only_its_own(cli, scenes):
    command = ["train", "upernet_swin-micro_shapes", "--work-dir", "run", "--cfg-options"]
    command += [f"data_root={scenes}", "val_dataloader.dataset.indices=1", "train_cfg.max_iters=3"]
    command += ["default_hooks.logger.interval=1", "log_processor.window_size=1"]
    command += ["train_cfg.val_interval=2", "default_hooks.checkpoint.interval=2"]
    for more in ([], ["--resume", "run/iter_2.pth", "--overwrite"], ["--resume"]):
        cli(*command, *more)
        points = json.loads(Path("run/curves.json").read_text())
        for name, steps in (("loss", [1, 2, 3]), ("mIoU", [2, 3])):
            assert points[name] == [[step, pytest.approx(logged(name)[step])] for step in steps]
    assert Image.open("run/curves.png").size == (1000, 380)


def test_a_plot_that_cannot_be_written_does_not_stop_the_run(cli, scenes):
    Path("run/curves.png").mkdir(parents=True)
    options = [f"data_root={scenes}", "train_cfg.max_iters=1", "val_dataloader.dataset.indices=1"]
    output = cli(
        "train", "upernet_swin-micro_shapes", "--work-dir", "run", "--cfg-options", *options
    )
    assert output.count("Cannot update curves.png") == 1
    assert Path("run/iter_1.pth").is_file()


@pytest.mark.parametrize(
    ("metrics", "shown"),
    [
        (["coco/bbox_mAP", "coco/bbox_mAP_50", "coco/segm_mAP"], ["bbox_mAP", "segm_mAP"]),
        (["aAcc", "mIoU"], ["mIoU"]),
        (["accuracy/top1", "accuracy/top5"], ["top1"]),
        (["own/score", "own/other"], ["score"]),
        ([], []),
    ],
)
def test_each_task_shows_its_headline_metrics(metrics, shown):
    points = {"loss": [[1, 3.0], [2, 2.0]], **{name: [[2, 0.5]] for name in metrics}}
    lines = [line for panel in plot(points, 2).axes for line in panel.lines]
    assert [line.get_label() for line in lines] == ["loss: 2", *(f"{name}: 0.5" for name in shown)]
    assert lines[0].get_xydata().tolist() == points["loss"]
