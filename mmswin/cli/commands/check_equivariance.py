"""``mmswin check-equivariance``."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmswin.cli import options

if TYPE_CHECKING:
    from mmswin.equivariant.measure import Errors
    from mmswin.runs.equivariance import Report

PANEL = "Run"

_TITLES = {"image": "Moving the image", "samples": "Moving the grid's samples"}


def command(
    config: options.ConfigArgument,
    checkpoint: Annotated[
        str | None,
        typer.Argument(metavar="[CHECKPOINT]", help="Without one, every parameter is random."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the model's own, or else D4.")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: smooth noise.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="HxW", help="The input's size.")] = None,
    dtype: Annotated[str, typer.Option(metavar="NAME", help="float64 or float32.")] = "float64",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Measure how each output changes when the input is turned or flipped.

    The exit status is 1 if an error is larger than rounding explains.
    """
    from mmswin.bench.plan import parse_size
    from mmswin.runs import equivariance
    from mmswin.runs.config import load_config
    from mmswin.runs.overrides import parse_options

    shape = parse_size(size) if size else None
    with redirect_stdout(sys.stderr):  # what mmengine logs is not the result
        cfg = load_config(config, parse_options(cfg_options or []))
        report = equivariance.check(
            cfg, checkpoint, group=group, image=image, size=shape, dtype=dtype
        )
    if as_json:
        typer.echo(json.dumps(_as_dict(report), indent=1))
    else:
        weights = checkpoint or "random weights"
        typer.echo(
            f"|f(g x) - g f(x)| / |g f(x)| at {report.size[0]}x{report.size[1]}, {dtype}, {weights}"
        )
        for table in report.tables:
            typer.echo(f"\n{_as_text(table)}")
        error, element, output = report.worst()
        verdict = "Equivariant" if report.holds() else "NOT equivariant"
        typer.echo(
            f"\n{verdict} to {report.group}: the worst error is {error:.1e} ({output}, {element})."
        )
    raise typer.Exit(0 if report.holds() else 1)


def _as_text(table: "Errors") -> str:
    outputs = next(iter(table.values.values()))
    widths = [max(len(name), 7) + 2 for name in outputs]
    rows = [(_TITLES[table.moved], list(outputs), "")]
    for element, errors in table.values.items():
        note = "" if table.is_exact(element) else "  interpolated"
        rows.append((f"  {element}", [f"{error:.1e}" for error in errors.values()], note))
    return "\n".join(
        f"{label:<26}{''.join(map(str.rjust, cells, widths))}{note}" for label, cells, note in rows
    )


def _as_dict(report: "Report") -> dict[str, Any]:
    return {
        "group": str(report.group),
        "dtype": report.dtype,
        "size": report.size,
        "equivariant": report.holds(),
        "errors": [
            {
                "moved": table.moved,
                "element": str(element),
                "output": output,
                "interpolated": not table.is_exact(element),
                "error": error if math.isfinite(error) else None,
            }
            for table in report.tables
            for element, errors in table.values.items()
            for output, error in errors.items()
        ],
    }
