"""Backbones on a real GPU. There, the tests of the commands use it by themselves."""

import copy

import pytest
import torch

import mmswin
from tests.gpu.backbones import BACKBONES, outputs_and_gradients
from tests.helpers import assert_all_close, randomise

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("name", "options"), BACKBONES)
def test_a_backbone_never_waits_and_gives_the_cpus_results(name, options):
    model, image = randomise(getattr(mmswin, name)(**options)), torch.randn(2, 3, 45, 70)
    expected = outputs_and_gradients(model, image)
    model, image = copy.deepcopy(model).cuda(), image.cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = outputs_and_gradients(model, image)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_all_close([each.cpu() for each in found], expected)
