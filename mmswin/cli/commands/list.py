"""``mmswin list``."""

from itertools import groupby

import typer

from mmswin.runs import catalog

PANEL = "Run"


def command() -> None:
    """List the shipped configs, whose names every command accepts."""
    configs = catalog.shipped_configs()
    width = max(map(len, configs))
    for folder, files in groupby(configs.values(), key=lambda file: file.parent):
        typer.secho(str(folder), bold=True)
        for file in files:
            typer.echo(f"  {file.stem:<{width}}  {catalog.describe(file)}")
