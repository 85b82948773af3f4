"""``mmswin attention``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import image_options, options
from mmswin.errors import ArgumentError

PANEL = "Run"


def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image file.")],
    at: Annotated[
        str, typer.Option(metavar="X,Y", help="The pixel's column and row, from 0 at the top left.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the picture and JSON.")] = Path(),
    tile: image_options.Tile = None,
    tile_scale: image_options.TileScale = None,
    tile_overlap: image_options.TileOverlap = 0.25,
    device: image_options.Device = None,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Draw where a pixel attends in each stage, with the window grids."""
    try:
        x, y = map(int, at.split(","))
    except ValueError:
        raise ArgumentError(f"--at takes two whole numbers, such as 120,80; got {at!r}.") from None
    if not image.is_file():
        raise ArgumentError(f"The image {image} is not a file.")

    from mmswin.config.overrides import parse_options
    from mmswin.runs.config import load_config

    cfg = load_config(config, parse_options(cfg_options or []))  # which checks for the toolbox
    from mmswin.explain.attention.writing import write_attention
    from mmswin.inference.predictor import Predictor
    from mmswin.inference.tiling import TileOptions

    predictor = Predictor(cfg, checkpoint, device)
    tiles = TileOptions(tile, tile_scale, tile_overlap)
    write_attention(predictor, image, (x, y), out, tiles, image_options.say)
