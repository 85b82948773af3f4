"""``mmswin check-data``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mmswin.cli.data_options import with_data_flags
from mmswin.data.options import ReadOptions
from mmswin.errors import MMSwinError

PANEL = "Run"


@with_data_flags
def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The data set's folder.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="The contact sheet, or its folder. Default: work_dirs/check-data/DIR.png.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every problem.")
    ] = False,
    decode: Annotated[
        bool | None,
        typer.Option(
            "--decode/--no-decode",
            help="Read every pixel. Default: up to 10,000 images.",
            show_default=False,
        ),
    ] = None,
    examples: Annotated[
        int, typer.Option(metavar="N", min=0, help="Files to name for each kind of problem.")
    ] = 10,
    *,
    reading: ReadOptions,
) -> None:
    """Report a data set's classes, sizes and problems, and draw some of its images."""
    from mmswin.data import summary
    from mmswin.data.decoding import decode_all
    from mmswin.data.findings import ERROR
    from mmswin.data.reading import read_dataset
    from mmswin.data.sheet import draw_sheet, place_sheet
    from mmswin.wording import shown

    try:
        sheet = place_sheet(folder, out)
        dataset = read_dataset(folder, reading)
        decode_all(dataset, decode)
        is_drawn = draw_sheet(dataset, sheet)
    except MMSwinError as error:
        if as_json:
            typer.echo(json.dumps({"ok": False, "error": str(error)}, indent=1))
        raise
    if as_json:
        drawn = {"contact_sheet": str(sheet) if is_drawn else None}
        typer.echo(json.dumps(summary.summarise(dataset) | drawn, indent=1))
    else:
        typer.echo("\n".join(summary.describe(dataset, examples)))
        if is_drawn:
            typer.echo(f"Contact sheet: {shown(sheet)}")
    if dataset.findings.count(ERROR):
        raise typer.Exit(1)
