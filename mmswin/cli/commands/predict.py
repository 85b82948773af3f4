"""``mmswin predict``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli import model_options, options
from mmswin.errors import DataError

PANEL = "Run"


def command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL IMAGES...",
            help=f"{model_options.MODEL_HELP} Then images, videos, or folders of them.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results.")] = Path(
        "predictions"
    ),
    config: model_options.Config = None,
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
    tile: model_options.Tile = None,
    tile_scale: model_options.TileScale = None,
    tile_overlap: model_options.TileOverlap = 0.25,
    tta: model_options.Tta = None,
    bands: model_options.Bands = None,
    value_range: model_options.ValueRange = None,
    amp: options.AmpOption = None,
    device: model_options.Device = None,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Write predictions as pictures, JSON, COCO results, label PNGs and annotated videos."""
    names, images = model_options.split_off_images(arguments)
    saved = model_options.load_model(names, config, cfg_options, device).save_predictions(
        images,
        out,
        annotations=annotations,
        score_thr=score_thr,
        top_k=top_k,
        tile=tile,
        tile_scale=tile_scale,
        tile_overlap=tile_overlap,
        tta=model_options.tta_keyword(tta),
        bands=bands,
        value_range=value_range,
        amp=amp,
    )
    if failures := len(saved.errors):
        total = failures + len(saved.files)
        raise DataError(f"{failures} of {total} images could not be used; see above.")
