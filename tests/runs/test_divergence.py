"""One bad step is skipped; lasting ones stop the run and name their source."""

import re

import pytest
import torch

from mmswin.errors import RunError
from mmswin.runs.hooks import divergence
from mmswin.runs.training import train
from mmswin.runs.work_folder import last_checkpoint
from tests.runs.accidents import checkpoints, small_run, weights

pytestmark = pytest.mark.slow


def test_a_bad_step_changes_nothing_and_the_run_goes_on(scenes, tmp_path):
    options = {"train_cfg__max_iters": 3, "default_hooks__checkpoint__interval": 1}
    train(small_run(scenes, tmp_path, ("nan", 2), by_epoch=False, **options))
    first, second, third = (weights(tmp_path / f"iter_{step}.pth") for step in (1, 2, 3))
    for name in [name for name in first if not name.endswith("num_batches_tracked")]:
        assert torch.equal(first[name], second[name]), name
    assert all(value.isfinite().all() for value in third.values())
    assert not torch.equal(second["backbone.norm3.weight"], third["backbone.norm3.weight"])


@pytest.mark.parametrize(
    ("accident", "place"),
    [
        ("nan", "the output of backbone.stages.1.downsample.reduction (Linear)"),
        ("nan_gradient", "the gradient of decode_head.conv_seg.bias"),
    ],
)
def test_a_lasting_fault_is_named_and_the_last_good_checkpoint_stays(
    scenes, tmp_path, monkeypatch, accident, place
):
    monkeypatch.setattr(divergence, "PATIENCE", 4)
    options = {"default_hooks__checkpoint__interval": 2, "train_cfg__val_interval": 100}
    options |= {"default_hooks__checkpoint__max_keep_ckpts": 1}
    options |= {"optim_wrapper__clip_grad": {"max_norm": 1}}  # which spreads a NaN to all gradients
    cfg = small_run(scenes, tmp_path, (accident, [5, 6, 7, 8, 9]), by_epoch=False, **options)
    with pytest.raises(RunError, match=f"diverged at step 5: .* in {re.escape(place)}") as stop:
        train(cfg)
    # The weights after step 4 never gave a finite loss, but a bad gradient leaves the loss finite.
    good = "iter_2.pth" if accident == "nan" else "iter_6.pth"
    assert good in checkpoints(tmp_path)
    assert last_checkpoint(tmp_path).name == good
    assert f"last good checkpoint is {tmp_path / good}" in str(stop.value)
