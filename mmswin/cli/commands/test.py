"""``mmswin test``."""

from functools import partial
from typing import Annotated

import typer

from mmswin.cli import data_options, options
from mmswin.config.adaptation.options import Split
from mmswin.data.options import ReadOptions

PANEL = "Run"


@data_options.with_data_flags
def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    data: data_options.DataOption = None,
    split: Annotated[
        Split | None,
        typer.Option(help="Which of --data's images. Default: test, else val, else all."),
    ] = None,
    work_dir: options.WorkDirOption = None,
    cfg_options: options.CfgOptions = None,
    slide: Annotated[bool, typer.Option("--slide", help="Segment in sliding windows.")] = False,
    tta: Annotated[bool, typer.Option("--tta", help="Average several scales and flips.")] = False,
    amp: options.AmpOption = None,
    launcher: options.LauncherOption = "auto",
    local_rank: options.LocalRankOption = 0,
    skip_bad: data_options.SkipBadOption = False,
    *,
    reading: ReadOptions,
) -> None:
    """Evaluate a checkpoint on the config's test split, or on your own data."""
    from mmengine.dist import is_main_process
    from mmengine.hooks import Hook

    from mmswin.config.adaptation import for_testing, mismatch
    from mmswin.config.overrides import parse_options
    from mmswin.runs import evaluation
    from mmswin.runs.config import load_config
    from mmswin.runs.optim.precision import HalfPrecisionTestHook
    from mmswin.runs.processes import distributed

    changes = parse_options(cfg_options or [])
    cfg = load_config(config, None if data else changes, work_dir, data)
    distributed.join(cfg, launcher)
    hooks: list[Hook] = [HalfPrecisionTestHook(amp)] if amp else []
    if data:
        part = split and split.value
        adapt = partial(for_testing.adapt, cfg, checkpoint, data, reading, part, changes, skip_bad)
        distributed.change_once(cfg, lambda: data_options.report(adapt()))
    else:
        hooks.append(mismatch.TrainedInputsHook(cfg, checkpoint))
    if slide:
        evaluation.use_sliding_windows(cfg)
    if tta:
        evaluation.use_test_time_augmentation(cfg)
    metrics = evaluation.evaluate(cfg, checkpoint, hooks)
    distributed.leave_at_exit()
    if is_main_process():
        typer.echo(f"Test: {options.format_metrics(metrics) or 'no metric was computed'}")
