"""``mmswin inspect``."""

from typing import Annotated

import typer

PANEL = "Checkpoints"

SOURCE_HELP = "A .pth or .safetensors file, a model folder, a URL or a Hugging Face id."
PrefixOption = Annotated[
    str | None,
    typer.Option(help="The start of the backbone's keys, if the file holds several Swins."),
]


def command(
    file: Annotated[str, typer.Argument(help=SOURCE_HELP, show_default=False)],
    prefix: PrefixOption = None,
) -> None:
    """Say what a checkpoint is, and print the backbone config for it."""
    from mmswin.checkpoint.describe import backbone_config, facts
    from mmswin.checkpoint.detect import find_swin
    from mmswin.checkpoint.read import read_checkpoint
    from mmswin.equivariant.describe import description
    from mmswin.equivariant.stored import find_equivariant

    checkpoint = read_checkpoint(file)
    if stored := find_equivariant(checkpoint, prefix):
        stated, config = description(checkpoint, stored, prefix)
    else:
        weights = find_swin(checkpoint, prefix)
        stated, config = facts(weights), backbone_config(weights, prefix)
    # As comments, so that the whole output is a valid config.
    for label, text in stated.items():
        typer.echo(f"# {label + ':':<15}{text if text.isprintable() else ascii(text)}")
    typer.echo(config)
