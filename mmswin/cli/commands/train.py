"""``mmswin train``."""

import shlex
from functools import partial
from typing import Annotated

import typer

from mmswin.cli import data_options, options
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data.options import ReadOptions
from mmswin.errors import ArgumentError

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

    from mmswin.config import total_batch
    from mmswin.config.adaptation import for_training
    from mmswin.config.overrides import parse_options
    from mmswin.config.text import saved_path
    from mmswin.data.findings import TOPIC_WIDTH
    from mmswin.runs import training, work_folder
    from mmswin.runs.config import load_config, save_config
    from mmswin.runs.optim.precision import use_mixed_precision
    from mmswin.runs.processes import distributed
    from mmswin.wording import warn

    if accumulate and scale_lr:
        raise ArgumentError("Give --accumulate or --scale-lr, not both.")
    changes = parse_options(cfg_options or [])
    cfg = load_config(config, None if data else changes, work_dir, data)
    distributed.join(cfg, launcher)
    resumed = resume or cfg.get("resume")
    work_folder.require_free(cfg, resume=resumed, overwrite=overwrite)
    if data:  # which scales the rate by itself
        if accumulate:
            total_batch.accumulate_for_data(cfg, adapting.batch_size, changes)
        adapt = partial(for_training.adapt, cfg, data, reading, adapting, changes, skip_bad)
        distributed.change_once(cfg, lambda: data_options.report(adapt()))
    elif accumulate or scale_lr:
        done = total_batch.accumulate(cfg) if accumulate else total_batch.scale_rate(cfg)
        data_options.say(f"{'Batch:':<{TOPIC_WIDTH}}{done}")
    elif advice := total_batch.mismatch(cfg):
        warn(advice)
    use_mixed_precision(cfg.get("optim_wrapper") or {}, amp)
    distributed.use_sharding(cfg, fsdp)
    if data or dry_run:
        data_options.say(f"{'Config:':<{TOPIC_WIDTH}}{saved_path(cfg)}")
    if dry_run:
        if is_main_process():
            save_config(cfg)
        distributed.leave_at_exit()
        return
    trained = training.train(cfg, resume=resume, overwrite=overwrite)
    distributed.leave_at_exit()
    if is_main_process():
        if trained.metrics:
            typer.echo(f"Validation: {options.format_metrics(trained.metrics)}")
        typer.echo(f"Checkpoint: {trained.checkpoint or 'none was saved'}")
        if data and trained.checkpoint:  # CONFIG itself no longer describes the model
            files = shlex.join([str(saved_path(cfg)), str(trained.checkpoint)])
            typer.echo(f"Use it: mmswin predict {files} IMAGES --out DIR")
