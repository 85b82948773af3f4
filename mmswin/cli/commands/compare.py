"""``mmswin compare``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin import launchers
from mmswin.bench.plan import Plan, parse_size
from mmswin.cli import data_options, options
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data.options import ReadOptions
from mmswin.errors import ArgumentError

PANEL = "Run"
_LEAST_SIDE = 32


@data_options.with_data_flags
def command(
    config: options.ConfigArgument,
    backbones: Annotated[
        list[str],
        typer.Option(
            metavar="NAMES",
            help="With commas: swin-t/s/b/l, swinv2-t/s/b, swin-t-d4, swin-t-c4, "
            "swin-t-lifted-d1, r18, r50, r101, x50-32x4d, x101-32x4d, x101-64x4d, deit-t/s/b. "
            "For a CPU: swin-micro, swinv2-micro, swin-micro-d4, r-micro, x-micro, deit-micro. "
            "`original` is the config's own.",
        ),
    ],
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
        typer.Option(metavar="PRESET=FILE", help="Other pretrained weights. Repeat for several."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=2**31, help="Default: the config's, or else 0."),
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
    """Put other backbones into an mmdet or mmseg config, and compare their cost and accuracy."""
    import torch

    from mmswin.bench import machine
    from mmswin.compare import choices, tables
    from mmswin.compare.comparison import Comparison
    from mmswin.compare.forward import Size
    from mmswin.compare.report import keep_earlier, read_report
    from mmswin.compare.swap import as_plain
    from mmswin.config import total_batch
    from mmswin.config.adaptation import for_training
    from mmswin.config.overrides import parse_options
    from mmswin.runs.catalog import find_config
    from mmswin.runs.config import load_config
    from mmswin.runs.optim.precision import use_mixed_precision
    from mmswin.wording import warn

    if accumulate and scale_lr:
        raise ArgumentError("Give --accumulate or --scale-lr, not both.")
    if resume not in (None, "auto"):
        raise ArgumentError("Each backbone resumes from its own folder. Leave out --resume.")
    if launchers.detect() != "none":
        raise ArgumentError(
            "compare runs in one process. For several GPUs, use --write-configs and `mmswin train`."
        )
    chosen = choices.choose_backbones(",".join(backbones), weights or [], scratch)
    image = Size(*parse_size(size)[::-1]) if size else None
    if image and min(image) < _LEAST_SIDE:
        raise ArgumentError(f"--size needs at least {_LEAST_SIDE} pixels a side; got {size}.")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    plan = Plan(device=device, threads=threads, repeats=repeats)
    machine.describe(device)  # refuses a GPU that is not there
    changes = parse_options(cfg_options or [])
    choices.require_shared(changes)

    name = find_config(config).stem + (f"_{data.expanduser().resolve().name}" if data else "")
    folder = work_dir or changes.pop("work_dir", None) or Path("work_dirs", "compare", name)
    stem = "results" if train else "costs"
    earlier = read_report(Path(folder), stem) if train or work_dir else None
    cfg = as_plain(load_config(config, None if data else changes, Path(folder)))
    if cfg.get("launcher"):  # a saved config names that of its own run
        cfg.launcher = "none"
    if data:  # which scales the rate by itself
        if accumulate:
            total_batch.accumulate_for_data(cfg, adapting.batch_size, changes)
        for_training.adapt(cfg, data, reading, adapting, changes, skip_bad).report()
    elif accumulate or scale_lr:
        done = total_batch.accumulate(cfg) if accumulate else total_batch.scale_rate(cfg)
        typer.echo(f"Batch: {done}")
    elif train and (advice := total_batch.mismatch(cfg)):
        warn(advice)
    use_mixed_precision(cfg.get("optim_wrapper") or {}, amp)
    if train or seed is not None:
        own = cfg.get("randomness") or {}
        cfg.randomness = {**own, "seed": (own.get("seed") or 0) if seed is None else seed}

    comparison = Comparison(cfg, chosen, image, lambda text: typer.echo(text, err=True))
    report = comparison.report
    report.data = data.expanduser().resolve().name if data else None
    trainings = comparison.prepare_training() if train else None
    written = comparison.write_configs(write_configs) if write_configs else []
    comparison.count()
    if timing:
        comparison.measure(plan)
    if trainings:
        if earlier:
            keep_earlier(report, earlier, trainings.finished)
        for warning in report.warnings():
            warn(warning)
        comparison.train(trainings)
    typer.echo(f"\n{tables.as_text(report)}")
    if train or work_dir:
        written += comparison.save(stem)
    for file in written:
        typer.echo(f"Wrote {file}")
    if any(row.error for row in report.rows):
        raise typer.Exit(1)
