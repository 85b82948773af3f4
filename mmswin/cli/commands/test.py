"""``mmswin test``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import data_options, model_options, options
from mmswin.config.adaptation.options import Split
from mmswin.data.options import ReadOptions
from mmswin.wording import say

PANEL = "Run"


@data_options.with_data_flags
def command(
    model: model_options.ModelArgument,
    data: data_options.DataOption = None,
    split: Annotated[
        Split | None,
        typer.Option(help="Which of --data's images. Default: test, else val, else all."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write a page here: a table by class, a confusion matrix, precision-recall "
            "curves and the worst images.",
        ),
    ] = None,
    config: model_options.Config = None,
    work_dir: options.WorkDirOption = None,
    cfg_options: options.CfgOptions = None,
    slide: Annotated[bool, typer.Option("--slide", help="Segment in sliding windows.")] = False,
    tta: model_options.Tta = None,
    value_range: model_options.ValueRange = None,
    amp: options.AmpOption = None,
    launcher: options.LauncherOption = "auto",
    local_rank: options.LocalRankOption = 0,
    skip_bad: data_options.SkipBadOption = False,
    *,
    reading: ReadOptions,
) -> None:
    """Evaluate a model on its config's test split, or on your own data."""
    from mmengine.dist import is_main_process

    metrics = model_options.load_model(model, config, cfg_options).test(
        data,
        split=split and split.value,
        report=report,
        work_dir=work_dir,
        slide=slide,
        tta=model_options.tta_keyword(tta),
        value_range=value_range,
        amp=amp,
        launcher=launcher,
        skip_bad=skip_bad,
        **asdict(reading),
    )
    if is_main_process():
        say(f"Test: {options.format_metrics(metrics) or 'no metric was computed'}")
