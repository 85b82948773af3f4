"""``mmswin train``."""

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

from mmswin.cli import data_options, options
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data.options import ReadOptions
from mmswin.wording import say

PANEL = "Run"


@data_options.with_data_flags
def command(
    config: options.ConfigOrRecipeArgument = None,
    data: data_options.DataOption = None,
    work_dir: options.WorkDirOption = None,
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="[FILE.pth]", help="Continue from the last checkpoint, or from this one."
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace the checkpoints of an earlier run in the work folder."
        ),
    ] = False,
    cfg_options: options.CfgOptions = None,
    amp: options.AmpOption = None,
    accumulate: Annotated[
        bool,
        typer.Option("--accumulate", help="Reach the recipe's batch by adding up several steps."),
    ] = False,
    scale_lr: Annotated[
        bool,
        typer.Option("--scale-lr", help="Fit the learning rate and schedule to this run's batch."),
    ] = False,
    fsdp: Annotated[
        bool,
        typer.Option("--fsdp", help="Spread weights and optimiser over the processes, by block."),
    ] = False,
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

    from mmswin.config.overrides import parse_options
    from mmswin.model import train

    model = train(
        config,
        data,
        work_dir=work_dir,
        resume=resume,
        overwrite=overwrite,
        cfg_options=parse_options(cfg_options or []),
        amp=amp,
        accumulate=accumulate,
        scale_lr=scale_lr,
        fsdp=fsdp,
        launcher=launcher,
        dry_run=dry_run,
        skip_bad=skip_bad,
        **asdict(reading),
        **asdict(adapting),
    )
    if model:
        if model.metrics:
            say(f"Validation: {options.format_metrics(model.metrics)}")
        say(f"Checkpoint: {model.checkpoint}")
        say(f"Use it: mmswin predict {shlex.quote(model.checkpoint)} IMAGES")
    elif is_main_process() and not dry_run:
        say("Checkpoint: none was saved")
