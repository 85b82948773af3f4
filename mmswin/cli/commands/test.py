"""``mmswin test``."""

from typing import Annotated

import typer

from mmswin.cli import options

PANEL = "Run"


def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    work_dir: options.WorkDirOption = None,
    cfg_options: options.CfgOptions = None,
    slide: Annotated[bool, typer.Option("--slide", help="Segment in sliding windows.")] = False,
    tta: Annotated[bool, typer.Option("--tta", help="Average several scales and flips.")] = False,
    launcher: options.LauncherOption = "none",
    local_rank: options.LocalRankOption = 0,
) -> None:
    """Evaluate a checkpoint on the config's test split."""
    from mmengine.dist import is_main_process

    from mmswin.runs import evaluation
    from mmswin.runs.config import load_config
    from mmswin.runs.overrides import parse_options
    from mmswin.runs.runner import set_launcher

    cfg = load_config(config, parse_options(cfg_options or []), work_dir)
    set_launcher(cfg, launcher)
    if slide:
        evaluation.use_sliding_windows(cfg)
    if tta:
        evaluation.use_test_time_augmentation(cfg)
    metrics = evaluation.evaluate(cfg, checkpoint)
    if is_main_process():
        typer.echo(f"Test: {options.format_metrics(metrics) or 'no metric was computed'}")
