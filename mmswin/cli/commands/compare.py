"""``mmswin compare``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.bench.plan import Plan, parse_size
from mmswin.cli import data_options, options
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data.options import ReadOptions
from mmswin.errors import ArgumentError
from mmswin.wording import say

PANEL = "Run"
_LEAST_SIDE = 32
_USUAL = "swin-t,x50-32x4d,r50"


@data_options.with_data_flags
def command(
    config: options.ConfigOrRecipeArgument = None,
    backbones: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="With commas: swin-t/s/b/l, swinv2-t/s/b, swin-t-d4, swin-t-c4, "
            "swin-t-lifted-d1, r18, r50, r101, x50-32x4d, x101-32x4d, x101-64x4d, deit-t/s/b. "
            "For a CPU: swin-micro, swinv2-micro, swin-micro-d4, r-micro, x-micro, deit-micro. "
            f"`original` is the config's own. Default: {_USUAL}.",
        ),
    ] = None,
    train: Annotated[
        bool,
        typer.Option("--train", help="Train each one. Repeat the command to continue."),
    ] = False,
    data: data_options.DataOption = None,
    work_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For runs and tables. Default: work_dirs/compare/CONFIG."),
    ] = None,
    write_configs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each backbone's whole config here.")
    ] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="No pretrained weights.")] = False,
    weights: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PRESET=SOURCE",
            help="Other weights: a file, folder, URL or Hub id. Repeatable.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=2**31, help="Default: the config's, or else 0."),
    ] = None,
    seeds: Annotated[
        str | None,
        typer.Option(metavar="N", help="Train with N seeds, or with `0,1,7`, and give the spread."),
    ] = None,
    amp: options.AmpOption = None,
    accumulate: Annotated[bool, typer.Option("--accumulate", help="As in `mmswin train`.")] = False,
    scale_lr: Annotated[bool, typer.Option("--scale-lr", help="As in `mmswin train`.")] = False,
    size: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="The image that costs are for. Default: the test size."),
    ] = None,
    timing: Annotated[
        bool, typer.Option("--timing/--no-timing", help="Measure latency and memory.")
    ] = True,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="To time on. Default: cuda if there is one.")
    ] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="To time with.")] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="Fresh processes for each latency.")
    ] = Plan.repeats,
    cfg_options: options.CfgOptions = None,
    skip_bad: data_options.SkipBadOption = False,
    # An interrupted run advises this flag, which is always in force here.
    resume: Annotated[str | None, typer.Option(hidden=True)] = None,
    *,
    reading: ReadOptions,
    adapting: AdaptOptions,
) -> None:
    """Put other backbones into a config, and compare their cost and accuracy."""
    import torch

    from mmswin.bench import machine
    from mmswin.compare import choices, tables
    from mmswin.compare.forward import Size
    from mmswin.compare.job import compare_backbones
    from mmswin.config.overrides import parse_options
    from mmswin.runs.planning import Fitting

    if resume not in (None, "auto"):
        raise ArgumentError("Each backbone resumes from its own folder. Leave out --resume.")
    image = Size(*parse_size(size)[::-1]) if size else None
    if image and min(image) < _LEAST_SIDE:
        raise ArgumentError(f"--size needs at least {_LEAST_SIDE} pixels a side; got {size}.")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    plan = Plan(device=device, threads=threads, repeats=repeats)
    machine.describe(device)  # refuses a GPU that is not there

    report, files = compare_backbones(
        config,
        choices.choose_backbones(",".join(backbones or [_USUAL]), weights or [], scratch),
        Fitting(data, reading, adapting, skip_bad, accumulate, scale_lr, amp),
        train=train,
        seed=seed,
        seeds=seeds,
        size=image,
        timing=plan if timing else None,
        work_dir=work_dir,
        write_configs=write_configs,
        cfg_options=parse_options(cfg_options or []),
    )
    say(f"\n{tables.as_text(report)}")
    for file in files:
        say(f"Wrote {file}")
    if any(row.error for row in report.rows):
        raise typer.Exit(1)
