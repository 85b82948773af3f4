"""``mmswin predict``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import image_options, options
from mmswin.errors import DataError

PANEL = "Run"


def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results.")],
    score_thr: Annotated[
        float, typer.Option(min=0, max=1, help="Leave out detections at or below this score.")
    ] = 0.3,
    top_k: Annotated[int, typer.Option(min=1, help="How many classes a classifier reports.")] = 5,
    annotations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A COCO file with the ids for a detector's results. Default: the config's.",
        ),
    ] = None,
    tile: image_options.Tile = None,
    tile_scale: image_options.TileScale = None,
    tile_overlap: image_options.TileOverlap = 0.25,
    device: image_options.Device = None,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Write predictions as pictures, JSON, COCO results and label PNGs. Large images are tiled."""
    from mmswin.config.overrides import parse_options
    from mmswin.inference.sources import find_images
    from mmswin.runs.config import load_config

    files = find_images(images)
    cfg = load_config(config, parse_options(cfg_options or []))  # which checks for the toolbox
    from mmswin.inference.predictor import Predictor
    from mmswin.inference.tiling import TileOptions
    from mmswin.inference.writing import Options, predict

    chosen = Options(score_thr, top_k, TileOptions(tile, tile_scale, tile_overlap), annotations)
    outcomes = predict(Predictor(cfg, checkpoint, device), files, out, chosen, image_options.say)
    failures = 0
    for done, outcome in enumerate(outcomes, start=1):
        failed = outcome.picture is None
        failures += failed
        line = outcome.summary if failed else f"{outcome.picture}: {outcome.summary}"
        image_options.say(f"[{done}/{len(files)}] {line}", err=failed)
    if failures:
        raise DataError(f"{failures} of {len(files)} images could not be used; see above.")
