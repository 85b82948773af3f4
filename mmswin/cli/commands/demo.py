"""``mmswin demo``."""

from pathlib import Path
from typing import Annotated

import typer

PANEL = "Run"


def command(
    work_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="For the scenes, checkpoints and pictures.")
    ] = Path("work_dirs/demo"),
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps per model. Default: the configs'.")
    ] = None,
) -> None:
    """Train and evaluate a small detector and segmentor on generated scenes, in minutes."""
    from mmswin.cli.demo import run_demo

    run_demo(work_dir, steps, typer.echo)
