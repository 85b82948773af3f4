import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

import mmswin.compat
from tests.helpers import data_root

mmswin.compat.activate()

settings.register_profile(
    "mmswin",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("mmswin")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection():
    gc.disable()  # imports leave no garbage, and searching them for it takes seconds


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _shortcuts():
    from tests.shortcuts import taking_shortcuts

    with taking_shortcuts():
        yield


@pytest.fixture(scope="session")
def assets():
    """The folder with `golden/` (made by the Swin authors' code) and `data/` (real images)."""
    folder = os.environ.get("MMSWIN_TEST_ASSETS")
    if not folder:
        pytest.skip("needs golden files and real images: set MMSWIN_TEST_ASSETS")
    assert Path(folder, "golden").is_dir(), f"MMSWIN_TEST_ASSETS={folder} has no golden/"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_data(assets, tmp_path_factory):
    """Gives the real images for a config. ADE20K's are shrunk, since each pixel has 150 logits."""
    whole, small = data_root(assets, "ade20k"), tmp_path_factory.mktemp("ade20k")
    for file in whole.glob("*/*/*"):
        image, copy = Image.open(file), small / file.relative_to(whole)
        copy.parent.mkdir(parents=True, exist_ok=True)
        image.resize([side // 4 for side in image.size], Image.Resampling.NEAREST).save(copy)
    return lambda config: data_root(assets, config) if "coco" in config else small


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A few of the demo's scenes, for the demo's configs."""
    from mmswin.cli.scenes import write_scenes

    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, "train", 8, seed=0)
    write_scenes(root, "val", 3, seed=1)
    return root


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run `mmswin ARGUMENTS` in this process, in an empty folder, and return what it printed."""
    from mmswin.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MMSWIN_TRACEBACK", raising=False)

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = "".join(capfd.readouterr())
        assert bool(stop.value.code) == fails, output
        return output

    return run
