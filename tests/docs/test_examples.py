"""The manual's examples run, in the folder that a very short `mmswin demo` leaves behind.

Every Python block runs, unless its fence says "python notest" because it needs a download, other
files or minutes. A command runs if it reads only the demo's files. Training is a dry run.
"""

import pytest
import torch

import mmswin
from mmswin.cli import main, scenes
from mmswin.runs.config import load_config
from mmswin.runs.work_folder import last_checkpoint
from tests.docs import pages
from tests.docs.pages import each_page
from tests.helpers import ROOT

pytestmark = pytest.mark.slow
DEMO_CONFIGS = {
    "detection": "cascade-mask-rcnn_swin-micro_fpn_shapes",
    "segmentation": "upernet_swin-micro_shapes",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, write = tmp_path_factory.mktemp("manual") / "demo", scenes.write_scenes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenes, "write_scenes", lambda at, split, _, seed: write(at, split, 8, seed))
        with pytest.raises(SystemExit) as stop:
            main(["demo", "--steps", "1", "--work-dir", str(folder)])
    assert not stop.value.code
    for part, config in DEMO_CONFIGS.items():  # the name that a whole demo gives its checkpoint
        steps = load_config(config).train_cfg.max_iters
        (folder / part / f"iter_{steps}.pth").symlink_to(last_checkpoint(folder / part))
    return folder


@pytest.fixture(autouse=True)
def _in_a_clone_after_the_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    (tmp_path / "work_dirs").mkdir()
    (tmp_path / "work_dirs/demo").symlink_to(demo)


def runnable_commands(page):
    found = []
    for program, *arguments in pages.commands(page):
        if program != "mmswin":
            continue
        if arguments[0] == "train":
            found += [[*arguments, "--dry-run"]] * ("--data" not in arguments)
        elif arguments[0] == "list" or any("work_dirs/demo" in word for word in arguments):
            found.append(arguments)
    return found


def runnable_snippets(page):
    return [block for block in pages.blocks(page, "python") if "notest" not in block.info]


@each_page(lambda page: runnable_commands(page) or runnable_snippets(page))
def test_examples_run(cli, page):
    for arguments in runnable_commands(page):
        cli(*arguments)
    names = {"mmswin": mmswin, "torch": torch}
    for block in runnable_snippets(page):
        lines_before = "\n" * (block.map[0] + 1)  # so that a traceback points into the page
        exec(compile(lines_before + block.content, page, "exec"), names)
