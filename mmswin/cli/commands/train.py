"""``mmswin train``."""

from typing import Annotated

import typer

from mmswin.cli import options

PANEL = "Run"


def command(
    config: options.ConfigArgument,
    work_dir: options.WorkDirOption = None,
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="[FILE.pth]", help="Continue from the last checkpoint, or from this one."
        ),
    ] = None,
    cfg_options: options.CfgOptions = None,
    amp: Annotated[bool, typer.Option("--amp", help="Mixed precision, on a GPU.")] = False,
    launcher: options.LauncherOption = "none",
    local_rank: options.LocalRankOption = 0,
) -> None:
    """Train a model."""
    from mmengine.dist import is_main_process

    from mmswin.runs import training
    from mmswin.runs.config import load_config
    from mmswin.runs.overrides import parse_options
    from mmswin.runs.runner import set_launcher

    cfg = load_config(config, parse_options(cfg_options or []), work_dir)
    set_launcher(cfg, launcher)
    if amp:
        training.use_mixed_precision(cfg)
    trained = training.train(cfg, resume=resume)
    if is_main_process():
        if trained.metrics:
            typer.echo(f"Validation: {options.format_metrics(trained.metrics)}")
        typer.echo(f"Checkpoint: {trained.checkpoint or 'none was saved'}")
