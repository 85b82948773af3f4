import re

import pytest
import torch
from mmengine.config import Config

import mmswin
from tests.helpers import randomise


@pytest.fixture(scope="session")
def small_swin(tmp_path_factory):
    """Weights that stand in for the Hub's. A recipe takes the shape of whichever Swin it gets."""
    backbone = mmswin.SwinTransformer(embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 2, 2))
    randomise(backbone)
    file = tmp_path_factory.mktemp("weights") / "swin.pth"
    torch.save(backbone.state_dict(), file)
    return file


@pytest.fixture
def plan(cli):
    """The config that `mmswin train ARGUMENTS` would train, and what it says of it."""

    def run(*arguments):
        output = cli("train", *arguments, "--dry-run")
        return Config.fromfile(re.findall(r"^Config: +(.*)$", output, re.MULTILINE)[-1]), output

    return run
