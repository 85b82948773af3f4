"""``mmswin list``."""

import shutil
import sys
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from mmswin.runs import catalog

PANEL = "Run"
_LEAST_ROOM = 36  # for a description beside its name


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(help="Only configs with all these words, such as `swin-t coco` or `cpu`."),
    ] = None,
) -> None:
    """List the shipped configs, whose names every command accepts."""
    found = catalog.search(words or [])
    # In a pipe each config keeps to one line, for grep.
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for folder, files in groupby(found, key=lambda file: file.parent):
        typer.secho(str(folder), bold=True)
        typer.echo("\n".join([*_lines(list(files), columns), ""]))
    if words:
        typer.echo(f"{len(found)} of {len(catalog.shipped_configs())} configs.")
    else:
        typer.echo(f"{len(found)} configs. Words narrow the list: mmswin list swin-t coco")


def _lines(files: list[Path], columns: int) -> list[str]:
    indent = max(len(file.stem) for file in files) + 4
    is_beside = columns - indent >= _LEAST_ROOM
    indent = indent if is_beside else 6
    lines = []
    for file in files:
        name = f"  {typer.style(file.stem, fg='cyan')}"
        text = [
            " " * indent + p
            for p in textwrap.wrap(catalog.describe(file), max(columns - indent, 1))
        ]
        lines += [name + text[0][len(file.stem) + 2 :], *text[1:]] if is_beside else [name, *text]
    return lines
