import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import mmswin.compat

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


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def assets():
    """The folder with `golden/` (made by the Swin authors' code) and `data/` (real images)."""
    folder = os.environ.get("MMSWIN_TEST_ASSETS")
    if not folder:
        pytest.skip("needs golden files and real images: set MMSWIN_TEST_ASSETS")
    assert Path(folder, "golden").is_dir(), f"MMSWIN_TEST_ASSETS={folder} has no golden/"
    return Path(folder).resolve()
