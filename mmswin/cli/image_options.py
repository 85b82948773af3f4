"""What the commands that run a model on images share."""

import sys
from typing import Annotated

import typer

from mmswin.wording import shown

Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
]
Tile = Annotated[
    int | None,
    typer.Option(
        metavar="PIXELS",
        help="A tile's side in the image, or 0 for no tiles. Default: tile large images.",
    ),
]
TileScale = Annotated[
    float | None,
    typer.Option(metavar="FACTOR", help="Resize each tile by this; 1 is full resolution."),
]
TileOverlap = Annotated[
    float,
    typer.Option(metavar="FRACTION", help="How much of its side a tile shares with the next."),
]


def say(line: str, err: bool = False) -> None:
    """Print one line, whatever the names in it and the console's encoding."""
    line = "".join(map(shown, line))  # letter by letter, so that it is not shortened
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)
