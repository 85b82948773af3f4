"""Each repair: its defect shows without it, and is gone with it.

Those about loading and resuming a model are in tests/checkpoint/test_whole_models.py.
"""

import importlib
import os
import pickle
import re

import numpy as np
import pytest
import torch

import mmswin.compat
from mmswin.compat.import_hooks import after_import
from tests.helpers import run_python

# For each repair: code that meets the defect, and the error that it then ends in.
DEFECTS = {
    "mmcv-operators": ("import mmcv.ops", "No module named 'mmcv._ext'"),
    "package-lookup": (
        """
from mmengine.config import Config
for base in ("mmdet::_base_/default_runtime.py", "mmseg::_base_/default_runtime.py"):
    assert Config.fromstring(f"_base_ = {base!r}", ".py").default_scope == base[:5]
""",
        "No module named 'pkg_resources'|mmsegmentation is not installed",
    ),
    "find-loader": (
        """
import pkgutil
vars(pkgutil).pop("find_loader", None)  # as in Python 3.14
from mmengine.utils.dl_utils import mmcv_full_available
mmcv_full_available()
""",
        "no attribute 'find_loader'",
    ),
    "checkpoint-globals": (
        """
import numpy, torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
torch.save({"log": HistoryBuffer([1.0, 3.0], [1, 1]), "best": numpy.float32(2)}, "log.pth")
assert torch.load("log.pth")["log"].mean() == 2
""",
        "Weights only load failed",
    ),
    "mmpretrain-import": ("import mmpretrain.models", "NoneType takes no arguments"),
    "cpu-process-group": (
        """
import os
os.environ.update(CUDA_VISIBLE_DEVICES="", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
from mmengine import dist
dist.init_dist("pytorch", backend="nccl")
assert dist.get_backend() == "gloo"
""",
        "set_device",
    ),
}


# Runs each script in a fork of an interpreter that has imported what OpenMMLab builds on.
FORKING = """
import contextlib, gc, glob, os, runpy
gc.disable()
import cv2, matplotlib.pyplot, torch._dynamo, torch.distributed.optim, torchvision
with contextlib.suppress(ImportError):
    from transformers import Adafactor
for script in glob.glob("*.py"):
    if os.fork() == 0:
        output = os.open(f"{script}.txt", os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1), os.dup2(output, 2)
        runpy.run_path(script)
        print("It ran.", flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Of each defect's code, without the repairs and with them."""
    folder = tmp_path_factory.mktemp("defects")
    for name, (code, _) in DEFECTS.items():
        activated = f"import mmswin.compat as c\nc.activate()\n{code}\nprint(c.applied())"
        (folder / f"{name}-bare.py").write_text(code)
        (folder / f"{name}-repaired.py").write_text(activated)
    run_python(FORKING, start_up_hook=False, cwd=folder)
    return {file.name.removesuffix(".py.txt"): file.read_text() for file in folder.glob("*.txt")}


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize("name", DEFECTS)
def test_defect_and_repair(name, outputs):
    if name == "mmpretrain-import":
        pytest.importorskip("mmpretrain")
    bare, repaired = outputs[f"{name}-bare"], outputs[f"{name}-repaired"]
    assert "It ran." in repaired
    # A repair is applied exactly where its defect is present.
    assert (repr(name) in repaired) == ("It ran." not in bare)
    assert "It ran." in bare or re.search(DEFECTS[name][1], bare)


@pytest.mark.skipif(torch.__version__ < (2, 6), reason="this torch.load does not check globals")
def test_the_allowed_getattr_reaches_nothing_else(tmp_path):
    from mmengine.logging import HistoryBuffer

    importlib.import_module("mmengine.runner")
    assert "checkpoint-globals" in mmswin.compat.applied()

    class Reaches:
        def __init__(self, *target):
            self.target = target

        def __reduce__(self):
            return getattr, self.target

    for target in [(HistoryBuffer, "update"), (np.ndarray, "mean")]:
        torch.save(Reaches(*target), tmp_path / "file.pth")
        with pytest.raises(pickle.UnpicklingError, match="asks for attribute"):
            torch.load(tmp_path / "file.pth")


def test_a_callback_runs_once_after_its_module(tmp_path, monkeypatch):
    (tmp_path / "watched_module.py").write_text("value = 3")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []

    def note():
        seen.append(importlib.import_module("watched_module").value)

    after_import("watched_module", note)
    assert importlib.util.find_spec("watched_module")
    assert seen == []
    module = importlib.reload(importlib.import_module("watched_module"))
    assert seen == [3]
    assert isinstance(module.__loader__, importlib.machinery.SourceFileLoader)
    after_import("watched_module", note)
    assert seen == [3, 3]
