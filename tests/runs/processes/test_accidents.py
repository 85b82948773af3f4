"""Signals, NaN and overflows that befall only the second of two ranks."""

import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmswin.errors import RunError
from mmswin.runs import evaluation
from mmswin.runs.hooks import divergence
from mmswin.runs.hooks.signals import Interrupted
from mmswin.runs.loops import _seed_step
from mmswin.runs.optim.pending_gradients import PendingGradients
from mmswin.runs.optim.precision import use_mixed_precision
from mmswin.runs.processes import distributed
from mmswin.runs.training import train
from tests.helpers import needs_cpu_half
from tests.runs.accidents import assert_same_weights, checkpoints, small_run, weights
from tests.runs.processes.ranks import FEW_PARAMETERS, WRAPPERS, in_ranks, needs_fork

pytestmark = [pytest.mark.slow, needs_fork]
NO_VALIDATION = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@HOOKS.register_module(force=True)
class InfiniteGradient(Hook):
    """For one class's row of the classifier, which under FSDP lies in one shard alone."""

    def __init__(self, steps):
        self.steps = steps

    def before_train(self, runner):
        def spoil(gradient):
            is_due = runner.iter + 1 in self.steps and runner.rank == 1
            return gradient * torch.tensor([torch.inf, 1, 1, 1]) if is_due else gradient

        def once_it_is_whole(layer, _):
            layer.bias.register_hook(spoil)
            handle.remove()

        layer = runner.model.module.decode_head.conv_seg
        handle = layer.register_forward_pre_hook(once_it_is_whole)


def config(scenes, folder, fsdp, steps, *accidents, **options):
    cfg = small_run(scenes, folder, *accidents, by_epoch=False, **options)
    cfg.merge_from_dict(FEW_PARAMETERS)
    cfg.train_cfg.update(max_iters=steps, val_interval=100)
    cfg.train_dataloader.batch_size = 2
    distributed.join(cfg, "auto")
    distributed.use_sharding(cfg, fsdp)
    return cfg


@pytest.mark.parametrize("fsdp", WRAPPERS)
def test_a_signal_saves_and_a_resumed_run_has_the_unbroken_ones_weights(scenes, fsdp):
    """An update takes two steps, so the checkpoint after the third has half of one."""

    def run(folder, *accidents):
        return config(scenes, folder, fsdp, 4, *accidents, optim_wrapper__accumulative_counts=2)

    def work():
        with pytest.raises(Interrupted) as stop:
            train(run("stopped", ("SIGTERM", 2)))
        assert (stop.value.code, checkpoints("stopped")) == (143, ["iter_2_extra.pth"])
        train(run("stopped"), resume="auto")
        metrics = train(run("unbroken")).metrics
        train(run("halfway"), resume="unbroken/iter_3.pth")
        return metrics

    def test_alone():
        cfg = config(scenes, "test", False, 0, test_dataloader__dataset__indices=2)
        return evaluation.evaluate(cfg, "unbroken/iter_4.pth")

    validated, _ = in_ranks(work)
    assert_same_weights("stopped/iter_4.pth", "unbroken/iter_4.pth")
    assert_same_weights("halfway/iter_4.pth", "unbroken/iter_4.pth")
    (tested,) = in_ranks(test_alone, count=1)  # each rank's batch norms saw other images
    assert [validated[key] for key in ("aAcc", "mIoU")] == [tested["aAcc"], tested["mIoU"]]


@pytest.mark.parametrize("fsdp", WRAPPERS)
def test_both_ranks_skip_a_bad_step_and_stop_at_a_lasting_fault(scenes, fsdp):
    options = {**NO_VALIDATION, "default_hooks__checkpoint__interval": 1}

    def work():
        mock.patch.object(divergence, "PATIENCE", 2).start()
        place = re.escape("the output of backbone.stages.1.downsample.reduction")
        with pytest.raises(RunError, match=f"diverged at step 4: .* in {place}"):
            train(config(scenes, "loss", fsdp, 9, ("nan", [2, 4, 5]), **options))
        cfg = config(scenes, "gradient", fsdp, 9, **NO_VALIDATION)
        cfg.custom_hooks = [{"type": "InfiniteGradient", "steps": [1, 2]}]
        with pytest.raises(RunError, match=r"in the gradient of decode_head\.conv_seg\.bias"):
            train(cfg)

    in_ranks(work)
    first, second, third = (weights(f"loss/iter_{step}.pth") for step in (1, 2, 3))
    for name in [name for name in first if name.endswith(("weight", "bias"))]:
        assert torch.equal(first[name], second[name]), name
    assert all(value.isfinite().all() for value in third.values())
    assert not torch.equal(second["backbone.norm2.weight"], third["backbone.norm2.weight"])


@needs_cpu_half
@pytest.mark.parametrize("fsdp", WRAPPERS)
def test_an_overflow_in_float16_lowers_the_loss_scale_of_both_and_is_no_divergence(scenes, fsdp):
    def work(folder, dtype, steps):
        cfg = config(scenes, folder, fsdp, 3, **NO_VALIDATION)
        cfg.custom_hooks = [{"type": "InfiniteGradient", "steps": steps}]
        use_mixed_precision(cfg.optim_wrapper, dtype)
        cfg.optim_wrapper.loss_scale = {"init_scale": 1024}
        train(cfg)

    in_ranks(work, "half", "float16", [1, 2])
    saved = torch.load("half/iter_3.pth")["optimizer"]
    assert saved["loss_scaler"]["scale"] == 256
    assert {float(state["step"]) for state in saved["state"].values()} == {1}
    assert all(state["exp_avg"].isfinite().all() for state in saved["state"].values())
    assert "NaN" not in next(Path("half").glob("*/*.log")).read_text()


def test_a_rank_that_alone_is_stopped_in_validation_says_so(scenes, capfd):
    def work():
        with pytest.raises(Interrupted if dist.get_rank() else RunError):
            train(config(scenes, "run", False, 1, ("stop_in_validation", 1)))

    in_ranks(work)
    assert "Rank 1 was stopped by SIGTERM." in capfd.readouterr().err
    assert len(checkpoints("run")) == 1


def test_half_an_update_is_saved_when_only_one_rank_has_used_a_parameter():
    def work():
        model, saved = torch.nn.Linear(3, 1), {"optimizer": {}}
        model.bias.grad = torch.tensor([1.0 + dist.get_rank()])
        model.weight.grad = torch.ones(1, 3) if dist.get_rank() else None
        runner = mock.Mock(model=model, optim_wrapper=Config({"_accumulative_counts": 2}))
        pending, resumed = PendingGradients(), torch.nn.Linear(3, 1)
        with pending.collected(runner):
            pending.write(saved)
        saved = dist.all_gather_object(saved)[0]
        pending.read(saved)
        pending.restore(resumed)
        return [each.grad.tolist() for each in resumed.parameters()]

    assert in_ranks(work) == [[[[0.5] * 3], [1.5]]] * 2


def test_each_rank_drops_other_paths():
    def work():
        _seed_step(Config({"runner": {"seed": 0}, "iter": 5}))
        return torch.rand(4).tolist()

    first, second = in_ranks(work)
    assert first != second
