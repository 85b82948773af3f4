"""The flags that correct what is guessed about a data set, and about the config for it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mmswin.config.adaptation.options import Augment, Norm, Normalize
from mmswin.data.options import Crowds, DrawnOn, Layout, SplitBy, WrongSizes, data_folder

_READING, _ADAPTING = "Reading the data", "Adapting the config to the data"

DataOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Your own data: COCO, YOLO, VOC, LabelMe, DOTA, masks or class folders. "
        "The config is adapted to it.",
    ),
]
SkipBadOption = Annotated[
    bool,
    typer.Option(
        "--skip-bad", help="Go on without the files that have errors.", rich_help_panel=_READING
    ),
]


def _flag(panel: str, kind: Any, help: str, *names: str, **settings: Any) -> Any:
    option = typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **settings)
    return Annotated[kind | None, option]


_read, _adapt = (functools.partial(_flag, panel) for panel in (_READING, _ADAPTING))
_FLAGS = {
    "layout": _read(Layout, "Which labels to read, where the files leave it open."),
    "annotations": _read(
        list[str], "The COCO JSON, YOLO YAML or CSV to use. Repeat for several.", metavar="FILE"
    ),
    "image_dir": _read(
        list[str],
        "The images' folder, inside the data's. Repeat it as `train=DIR`, `val=DIR`, `test=DIR`.",
        metavar="DIR",
    ),
    "mask_dir": _read(list[str], "The masks' folder, likewise.", metavar="DIR"),
    "label_dir": _read(
        list[str], "The folder of text, XML or JSON labels, likewise.", metavar="DIR"
    ),
    "mask_suffix": _read(str, "What ends a mask's name, such as `_mask`.", metavar="TEXT"),
    "classes": _read(
        str,
        "The classes to use, in order: `cat,dog` or a file. For masks and YOLO, their names: "
        "`0=background,255=road`.",
        metavar="NAMES",
    ),
    "ignore": _read(str, "Mask values that are no class: `0,255` or `none`.", metavar="VALUES"),
    "bands": _read(str, "The bands to use, counted from 1: `4,3,2`.", metavar="NUMBERS"),
    "wrong_sizes": _read(WrongSizes, "For labels made at another size than their image has."),
    "drawn_on": _read(DrawnOn, "How photos with an EXIF rotation were shown for labelling."),
    "crowds": _read(Crowds, "What becomes of objects marked as crowds or as difficult."),
    "val_fraction": _read(float, "How much to hold out. Default: 0.2.", metavar="SHARE"),
    "split_by": _read(SplitBy, "Hold out random images, or the last by name."),
    "split_seed": _read(int, "Another random split.", metavar="N"),
    "weights": _adapt(
        str,
        "Start from this backbone or whole model: a work folder, checkpoint, URL, Hub id or "
        "shipped config's name, or `none`. Classes are matched by name.",
        metavar="SOURCE",
    ),
    "freeze": _adapt(int, "Keep the backbone's first N stages as they are.", metavar="N", min=0),
    "crop": _adapt(int, "Train on squares of this side.", metavar="PIXELS"),
    "head_width": _adapt(int, "The channels of the neck and heads.", metavar="N"),
    "batch_size": _adapt(int, "Images a step, on each GPU.", metavar="N", min=1),
    "epochs": _adapt(int, "Stretch the schedule to so many epochs.", metavar="N", min=1),
    "steps": _adapt(int, "Stretch the schedule to so many steps.", metavar="N", min=1),
    "lr": _adapt(float, "The learning rate, instead of a scaled one.", metavar="RATE"),
    "warmup": _adapt(int, "Steps of warm-up.", metavar="N", min=0),
    "zoom": _adapt(
        float, "Show images so many times larger than the config does.", metavar="TIMES"
    ),
    "augment": _adapt(Augment, "Train on random quarter turns and flips too."),
    "norm": _adapt(Norm, "The heads' norm. Default: group at one image a step."),
    "boxes_only": _adapt(bool, "Drop or keep a detector's mask head.", "--boxes-only/--with-masks"),
    "keep_empty": _adapt(bool, "Train a detector on images without objects too.", "--keep-empty"),
    "normalize": _adapt(Normalize, "Take the mean and std from the config, or from the data."),
    "value_range": _adapt(str, "The values of deep images that become 0 and 255.", metavar="LO,HI"),
}


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of its dataclass parameters, which Typer cannot take."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    # `compare` has a --weights of its own, for each backbone.
    names = [f.name for group in groups.values() for f in fields(group) if f.name not in own]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: _plain(arguments.pop(name)) for name in names}
        given |= {name: arguments.get(name) or None for name in ("split", "skip_bad")}
        data = "data" if "data" in own else "folder"
        arguments[data] = data_folder(arguments[data], given)
        for name, group in groups.items():
            arguments[name] = group(
                **{field.name: given.get(field.name) for field in fields(group)}
            )
        command(**arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each for name, each in own.items() if name not in groups] + [
        inspect.Parameter(name, keyword, default=None, annotation=_FLAGS[name]) for name in names
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _plain(value: Any) -> Any:
    return None if value == [] else getattr(value, "value", value)
