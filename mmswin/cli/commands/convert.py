"""``mmswin convert``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli.commands.inspect import SOURCE_HELP, PrefixOption
from mmswin.errors import ArgumentError

PANEL = "Checkpoints"

_DESTINATION_HELP = "A .pth or .safetensors file. For transformers, a folder gets a config too."
_TO_HELP = "openmmlab, microsoft, timm, torchvision or transformers."
_WINDOW_HELP = "Swin V2's windows, if the file does not show them: 16,16,16,8 for window16_256."
_PRETRAINED_HELP = "The windows that it was first trained with: 12,12,12,6, or 0 for the same."


def command(
    src: Annotated[str, typer.Argument(help=SOURCE_HELP, show_default=False)],
    dst: Annotated[Path, typer.Argument(help=_DESTINATION_HELP, show_default=False)],
    to: Annotated[str, typer.Option(help=_TO_HELP, metavar="LIBRARY", show_default=False)],
    prefix: PrefixOption = None,
    window_size: Annotated[str | None, typer.Option(help=_WINDOW_HELP, metavar="N")] = None,
    pretrained_window_sizes: Annotated[
        str | None, typer.Option(help=_PRETRAINED_HELP, metavar="N")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing DST.")] = False,
) -> None:
    """Write a checkpoint for another library. mmswin itself reads any layout unconverted."""
    given = {"window_size": window_size, "pretrained_window_sizes": pretrained_window_sizes}
    windows = {name: _numbers(name, text) for name, text in given.items() if text is not None}

    from mmswin.checkpoint.convert import convert

    done = convert(src, dst, to, prefix=prefix, overwrite=force, **windows)
    typer.echo(f"Wrote {done.written} tensors to {dst} in the {done.layout.title} layout")
    typer.echo(f"  found: {done.weights.architecture}, {done.weights.origin}")
    if done.dropped:
        typer.echo(f"  dropped: {', '.join(done.dropped)}")
    if done.lacking:
        typer.echo(f"  not in the source, so load with strict=False: {'; '.join(done.lacking)}")
    for difference in done.differences:
        typer.echo(f"  differs: {difference}")


def _numbers(name: str, text: str) -> int | tuple[int, ...]:
    try:
        values = tuple(int(part) for part in text.strip("()[] ").replace(",", " ").split())
    except ValueError:
        option = "--" + name.replace("_", "-")
        raise ArgumentError(
            f"{option} takes whole numbers, such as 12,12,12,6; got {text!r}."
        ) from None
    return values[0] if len(values) == 1 else values
