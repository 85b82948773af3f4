"""``mmswin train``."""

import shlex
from functools import partial
from typing import Annotated

import typer

from mmswin.cli import data_options, options
from mmswin.data.options import ReadOptions
from mmswin.runs.adaptation.options import AdaptOptions

PANEL = "Run"


@data_options.with_data_flags
def command(
    config: options.ConfigArgument,
    data: data_options.DataOption = None,
    work_dir: options.WorkDirOption = None,
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="[FILE.pth]", help="Continue from the last checkpoint, or from this one."
        ),
    ] = None,
    cfg_options: options.CfgOptions = None,
    amp: Annotated[bool, typer.Option("--amp", help="Mixed precision, on a GPU.")] = False,
    launcher: options.LauncherOption = "auto",
    local_rank: options.LocalRankOption = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write the config into the work folder, and stop.")
    ] = False,
    skip_bad: data_options.SkipBadOption = False,
    *,
    reading: ReadOptions,
    adapting: AdaptOptions,
) -> None:
    """Train a model."""
    from mmengine.dist import is_main_process

    from mmswin.data.findings import TOPIC_WIDTH
    from mmswin.runs import distributed, training
    from mmswin.runs.adaptation import for_training
    from mmswin.runs.config import load_config, save_config, saved_path
    from mmswin.runs.overrides import parse_options

    changes = parse_options(cfg_options or [])
    cfg = load_config(config, None if data else changes, work_dir, data)
    distributed.join(cfg, launcher)
    if amp:
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if data:
        adapt = partial(for_training.adapt, cfg, data, reading, adapting, changes, skip_bad)
        distributed.change_once(cfg, lambda: data_options.report(adapt()))
    if data or dry_run:
        data_options.say(f"{'Config:':<{TOPIC_WIDTH}}{saved_path(cfg)}")
    if dry_run:
        if is_main_process():
            save_config(cfg)
        return
    trained = training.train(cfg, resume=resume)
    if is_main_process():
        if trained.metrics:
            typer.echo(f"Validation: {options.format_metrics(trained.metrics)}")
        typer.echo(f"Checkpoint: {trained.checkpoint or 'none was saved'}")
        if data and trained.checkpoint:  # CONFIG itself no longer describes the model
            files = shlex.join([str(saved_path(cfg)), str(trained.checkpoint)])
            typer.echo(f"Use it: mmswin predict {files} IMAGES --out DIR")
