"""A batch that is not the recipe's."""

from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS

from mmswin.config.total_batch import scale_rate
from mmswin.runs.catalog import find_config
from mmswin.runs.config import load_config

UPERNET, CASCADE = "upernet_swin-t_160k_ade20k-512x512", "cascade-mask-rcnn_swin-t_fpn_3x_coco"
MICRO = "upernet_swin-micro_shapes"


def dry_run(cli, config, *flags):
    output = cli("train", config, "--dry-run", "--work-dir", "w", *flags)
    return Config.fromfile(f"w/{Path(config).stem}.py"), output


def rates(cfg, steps):
    optimiser = OptimWrapper(torch.optim.SGD([torch.zeros(1)], cfg.optim_wrapper.optimizer.lr))
    schedulers = [
        PARAM_SCHEDULERS.build({**each, "optimizer": optimiser}) for each in cfg.param_scheduler
    ]
    for _ in range(steps):
        yield optimiser.get_lr()["lr"][0]
        optimiser.step()
        for each in schedulers:
            each.step()


def test_another_batch_is_pointed_out(cli):
    _, output = dry_run(cli, UPERNET)
    assert "has 2 images, but the recipe was tuned for 16" in output
    assert "--accumulate to make an update of 8 steps, or --scale-lr" in output
    _, output = dry_run(cli, UPERNET, "--cfg-options", "train_dataloader.batch_size=3")
    assert "Pass --scale-lr" in output
    _, output = dry_run(cli, UPERNET, "--cfg-options", "train_dataloader.batch_size=16")
    assert "tuned for" not in output


def test_accumulation_keeps_the_rate_of_each_update(cli):
    cfg, _ = dry_run(cli, UPERNET, "--accumulate", "--cfg-options", "train_dataloader.batch_size=8")
    assert cfg.optim_wrapper.accumulative_counts == 2
    assert (cfg.train_cfg.max_iters, cfg.train_cfg.val_interval) == (320_000, 32_000)
    assert (cfg.default_hooks.checkpoint.interval, cfg.param_scheduler[1].end) == (32_000, 320_000)
    expected = list(rates(load_config(UPERNET), 1700))
    assert list(rates(cfg, 3400))[1::2] == pytest.approx(expected, abs=6e-5 / 1500)

    again, output = dry_run(cli, f"w/{UPERNET}.py", "--accumulate")  # the saved config is done
    assert (again.train_cfg, again.param_scheduler) == (cfg.train_cfg, cfg.param_scheduler)
    assert "tuned for" not in output


@pytest.mark.parametrize("flag", ["--accumulate", "--scale-lr"])
def test_a_moving_average_spans_as_many_images(cli, flag):
    hook = "custom_hooks = [dict(type='EMAHook', momentum=0.01, begin_iter=5)]"
    Path("ema.py").write_text(f"_base_ = {str(find_config(UPERNET))!r}\n{hook}")
    (hook,) = dry_run(cli, "ema.py", flag)[0].custom_hooks
    assert ((1 - hook.momentum) ** 8, hook.begin_iter) == (pytest.approx(0.99), 40)


def test_scaling_keeps_the_number_of_images(cli):
    smaller = ["--scale-lr", "--cfg-options", "train_dataloader.batch_size=4"]
    cfg, _ = dry_run(cli, UPERNET, *smaller)
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.max_iters) == (3e-5, 640_000)
    cfg, _ = dry_run(cli, CASCADE, *smaller, "optim_wrapper.optimizer.type=SGD")
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.max_epochs) == (2.5e-5, 36)
    assert (cfg.param_scheduler[0].end, cfg.param_scheduler[1].milestones) == (2000, [27, 33])
    assert cfg.default_hooks.checkpoint.interval == 1


def test_own_data_is_not_scaled_twice(cli, scenes):
    cfg, _ = dry_run(cli, UPERNET, "--data", scenes, "--batch-size", "4", "--scale-lr")
    assert cfg.optim_wrapper.optimizer.lr == 3e-5
    cfg, _ = dry_run(cli, UPERNET, "--data", scenes, "--batch-size", "4", "--accumulate")
    assert (cfg.optim_wrapper.optimizer.lr, cfg.optim_wrapper.accumulative_counts) == (6e-5, 4)
    stated = ["--cfg-options", "auto_scale_lr.base_batch_size=32"]
    cfg, _ = dry_run(cli, UPERNET, "--data", scenes, "--batch-size", "4", "--accumulate", *stated)
    assert (cfg.optim_wrapper.optimizer.lr, cfg.optim_wrapper.accumulative_counts) == (6e-5, 8)


@pytest.mark.parametrize(
    "scheduler",
    [
        {"type": "OneCycleLR", "eta_max": 1e-3, "total_steps": 10},
        {"type": "CosineAnnealingLR", "eta_min": 2e-5, "T_max": 10},
    ],
)
def test_scaling_reaches_the_rates_that_a_scheduler_names(scheduler):
    cfg = load_config(UPERNET, {"train_dataloader.batch_size": 4, "param_scheduler": [scheduler]})
    halved = [rate / 2 for rate in rates(cfg, 9)]
    scale_rate(cfg)
    assert list(rates(cfg, 9)) == pytest.approx(halved)


def test_a_jobs_other_tasks_do_not_set_the_rate_of_a_process_that_works_alone(
    cli, scenes, monkeypatch
):
    """A batch script has the job's SLURM_NTASKS, and a saved config names its run's launcher."""
    Path("saved.py").write_text(f"_base_ = {str(find_config(MICRO))!r}\nlauncher = 'slurm'")
    for name, value in {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}.items():
        monkeypatch.setenv(name, value)
    flags = ["--backbones", "original", "--no-timing", "--size", 32, "--write-configs", "out"]
    cli("compare", "saved.py", "--data", scenes, *flags)
    cfg = Config.fromfile("out/saved_original.py")
    assert cfg.optim_wrapper.optimizer.lr == load_config(MICRO).optim_wrapper.optimizer.lr
    assert (cfg.auto_scale_lr.base_batch_size, cfg.launcher) == (4, "none")

    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert "runs in one process" in cli("compare", "saved.py", *flags, fails=True)


def test_data_and_scale_lr_stretch_a_run_by_one_rule(cli, scenes):
    options = {
        "param_scheduler": [{"type": "ExponentialLR", "by_epoch": False, "gamma": 0.81}],
        "train_cfg": {"max_iters": 50, "val_interval": 10, "val_begin": 20},
        "train_cfg.dynamic_intervals": [(40, 5)],
        "default_hooks.checkpoint.interval": 25,
        "train_dataloader.batch_size": 2,
    }
    load_config(MICRO, options).dump("mine.py")
    for flags in (["--scale-lr"], ["--data", scenes, "--steps", 100, "--warmup", 0]):
        cfg, _ = dry_run(cli, "mine.py", *flags)
        loop = cfg.train_cfg
        assert (loop.max_iters, loop.val_interval, loop.val_begin) == (100, 20, 40)
        assert (loop.dynamic_intervals, cfg.default_hooks.checkpoint.interval) == ([(80, 10)], 50)
        assert list(rates(cfg, 3)) == pytest.approx(
            [1e-3 / 2**0.5 * 0.9**n for n in range(3)], 1e-3
        )


@pytest.mark.slow
def test_a_run_does_not_resume_with_other_steps(cli, scenes):
    run = ["train", MICRO, "--cfg-options", f"data_root={scenes}"]
    run += ["train_cfg.max_iters=1", "train_dataloader.batch_size=2"]
    cli(*run, "--accumulate")
    assert "an update every 2 steps of 2 images" in cli(*run, "--resume", fails=True)
