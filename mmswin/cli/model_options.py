"""What the commands that use a trained model share."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mmswin.errors import ArgumentError
from mmswin.wording import listed, shown

if TYPE_CHECKING:
    from mmswin.model import Model

MODEL_HELP = (
    "A work folder, a checkpoint, a name from `mmswin list` or an ImageNet Swin's Hub id. Or two "
    "arguments: CONFIG CHECKPOINT."
)
ModelArgument = Annotated[list[str], typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Config = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="For a checkpoint that does not describe its model."),
]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
]
Tta = Annotated[
    str | None,
    typer.Option(
        metavar="[turns|canonical]",
        help="By itself: merge several scales and flips. `turns`: merge the eight quarter turns "
        "and flips, so that results turn exactly as the image does. `canonical`: as exact, from "
        "one of the eight.",
    ),
]
Tile = Annotated[
    int | None,
    typer.Option(
        metavar="PIXELS",
        help="A tile's side in the image, or 0 for no tiles. Default: tile georeferenced and "
        "huge images.",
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
Bands = Annotated[
    str | None,
    typer.Option(metavar="NUMBERS", help="The bands to use, from 1. Default: as in training."),
]
ValueRange = Annotated[
    str | None,
    typer.Option(
        metavar="LO,HI", help="A deep image's values for 0 and 255. Default: as in training."
    ),
]


def tta_keyword(flag: str | None) -> bool | str | None:
    """``spell_out`` gives a bare ``--tta`` the value ``auto``."""
    return flag == "auto" or flag


def split_off_images(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The one or two arguments that name the model, and the images after them."""
    count = 2 if len(arguments) > 1 and _are_config_and_checkpoint(*arguments[:2]) else 1
    if len(arguments) == count:
        raise ArgumentError(f"Name an image after {shown(arguments[-1])}.")
    for image in arguments[count:]:  # before the model takes its time to load
        if not os.path.exists(os.path.expanduser(image)):
            hint = " Download it first." * ("://" in image)
            raise ArgumentError(f"The image or folder {shown(image)} does not exist.{hint}")
    return arguments[:count], arguments[count:]


def _are_config_and_checkpoint(first: str, second: str) -> bool:
    from mmswin.checkpoint.read import SUFFIXES
    from mmswin.data.files import IMAGE_SUFFIXES
    from mmswin.inference.video import VIDEO_SUFFIXES
    from mmswin.runs import catalog, work_folder

    if second.lower().endswith((*SUFFIXES, *catalog.SUFFIXES)):  # swapped ones get their message
        return True
    if not catalog.is_config(first) or second.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        return False
    if not os.path.isdir(second) or work_folder.best_checkpoint(second):
        return True
    return any(name.lower().endswith(SUFFIXES) for name in os.listdir(second))


def load_model(
    names: Sequence[str],
    config: str | None,
    cfg_options: Sequence[str] | None,
    device: str | None = None,
) -> "Model":
    """``names`` are MODEL, or CONFIG and CHECKPOINT."""
    from mmswin.config.overrides import parse_options
    from mmswin.model import load

    *configs, source = names
    configs += [config] if config else []
    if len(configs) > 1:
        given = listed([*configs, source])
        raise ArgumentError(f"Name one MODEL, or CONFIG and CHECKPOINT; got {given}.")
    return load(
        source, next(iter(configs), None), device, cfg_options=parse_options(cfg_options or [])
    )
