"""``mmswin predict``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import options
from mmswin.errors import DataError

PANEL = "Run"


def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the pictures and JSON.")],
    score_thr: Annotated[
        float, typer.Option(min=0, max=1, help="Leave out detections at or below this score.")
    ] = 0.3,
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    ] = None,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Draw a model's predictions on images, and write them as JSON."""
    from mmswin.runs import prediction, preflight
    from mmswin.runs.config import load_config
    from mmswin.runs.overrides import parse_options
    from mmswin.runs.predictor import Predictor

    files = prediction.find_images(images)
    predictor = Predictor(load_config(config, parse_options(cfg_options or [])), checkpoint, device)
    preflight.make_folder(out, "--out")
    failures = 0
    for done, outcome in enumerate(prediction.predict(predictor, files, out, score_thr), start=1):
        failed = outcome.picture is None
        failures += failed
        line = outcome.summary if failed else f"{outcome.picture}: {outcome.summary}"
        printable = line.encode(errors="backslashreplace").decode()  # file names need not be UTF-8
        typer.echo(f"[{done}/{len(files)}] {printable}", err=failed)
    if failures:
        raise DataError(f"{failures} of {len(files)} images could not be used; see above.")
