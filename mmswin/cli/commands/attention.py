"""``mmswin attention``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import model_options, options
from mmswin.errors import ArgumentError
from mmswin.wording import listed, say

PANEL = "Run"


def command(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="MODEL IMAGE", help=f"{model_options.MODEL_HELP} Then an image."),
    ],
    at: Annotated[
        str, typer.Option(metavar="X,Y", help="The pixel's column and row, from 0 at the top left.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the picture and JSON.")] = Path(),
    config: model_options.Config = None,
    tile: model_options.Tile = None,
    tile_scale: model_options.TileScale = None,
    tile_overlap: model_options.TileOverlap = 0.25,
    bands: model_options.Bands = None,
    value_range: model_options.ValueRange = None,
    device: model_options.Device = None,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Draw where a pixel attends in each stage, with the window grids."""
    try:
        x, y = map(int, at.split(","))
    except ValueError:
        raise ArgumentError(f"--at takes two whole numbers, such as 120,80; got {at!r}.") from None
    names, (image, *others) = model_options.split_off_images(arguments)
    if others or not Path(image).is_file():
        raise ArgumentError(f"Name one image file; got {listed([image, *others])}.")
    picture = model_options.load_model(names, config, cfg_options, device).attention(
        image,
        (x, y),
        out,
        tile=tile,
        tile_scale=tile_scale,
        tile_overlap=tile_overlap,
        bands=bands,
        value_range=value_range,
    )
    say(f"Picture: {picture}")
    say(f"Weights: {picture.with_suffix('.json')}")
