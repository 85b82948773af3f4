"""mmdet's and mmseg's own scripts run our configs, unmodified, through the start-up hook."""

import importlib
import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from mmswin.runs.catalog import find_config
from tests.helpers import ROOT, quick_start, run

pytestmark = pytest.mark.slow


@pytest.fixture
def python(tmp_path):
    """A new environment that sees this one's packages, but not its start-up hook."""
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    folders = {"base": tmp_path / "env", "platbase": tmp_path / "env"}
    site_packages = Path(sysconfig.get_path("purelib", vars=folders))
    (site_packages / "outer.pth").write_text(f"{ROOT}\n{sysconfig.get_path('purelib')}\n")
    return Path(sysconfig.get_path("scripts", vars=folders), Path(sys.executable).name)


@pytest.mark.parametrize(
    ("toolbox", "config", "metric"),
    [
        ("mmdet", "cascade-mask-rcnn_swin-micro_fpn_shapes", "coco/segm_mAP"),
        ("mmseg", "upernet_swin-micro_shapes", "mIoU"),
    ],
)
def test_train_and_test(cli, python, scenes, tmp_path, toolbox, config, metric):
    tools = Path(importlib.import_module(toolbox).__file__).parent / ".mim" / "tools"
    (tmp_path / "work_dirs/demo").mkdir(parents=True)
    (tmp_path / "work_dirs/demo/scenes").symlink_to(scenes)
    options = ["--work-dir", "run", "--cfg-options", "train_cfg.max_iters=2"]
    options += ["model.test_cfg.rcnn.score_thr=0"] * (toolbox == "mmdet")
    run(python, "-m", "mmswin", "compat", "enable")
    cli("train", config, "--data", scenes, "--work-dir", "adapted", "--dry-run")
    run(
        python,
        tools / "train.py",
        f"adapted/{config}.py",
        *options,
        cwd=tmp_path,
        env=quick_start(),
    )
    test = [python, tools / "test.py", find_config(config), "run/iter_2.pth", "--show-dir", "shown"]
    drawing = "default_hooks.visualization.interval=1"
    assert metric in run(*test, *options, drawing, cwd=tmp_path, env=quick_start()).stdout
    assert list(tmp_path.glob("**/shown/**/*.png"))


def test_the_hook_is_lazy_and_can_be_removed(python):
    def hooked():
        code = "import sys; print('mmswin.compat' in sys.modules, 'torch' in sys.modules)"
        return run(python, "-c", code).stdout.strip()

    assert hooked() == "False False"
    run(python, "-m", "mmswin", "compat", "enable")
    assert hooked() == "True False"
    run(python, "-m", "mmswin", "compat", "disable")
    assert hooked() == "False False"


def test_the_hook_is_silent_once_mmswin_is_uninstalled(python, tmp_path):
    run(python, "-m", "mmswin", "compat", "enable")
    next(tmp_path.glob("env/**/outer.pth")).unlink()
    assert run(python, "-c", "pass", cwd=tmp_path, env={"PYTHONPATH": ""}).stdout == ""


def test_spawned_workers_need_no_hook(python, scenes, tmp_path):
    options = [f"data_root={scenes}", "train_cfg.max_iters=1", "train_dataloader.num_workers=1"]
    options += ["env_cfg.mp_cfg.mp_start_method=spawn"]
    train = [python, ROOT / "tools/train.py", "cascade-mask-rcnn_swin-micro_fpn_shapes"]
    done = run(*train, "--cfg-options", *options, cwd=tmp_path, env=quick_start())
    assert "iter_1.pth" in done.stdout
