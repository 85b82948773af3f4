"""``mmswin check-equivariance``."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmswin.cli import options
from mmswin.errors import ArgumentError, require_choice

if TYPE_CHECKING:
    from mmswin.equivariant.measure import Errors
    from mmswin.explain.equivariance.check import Report

PANEL = "Run"

_TITLES = {"image": "Moving the image", "samples": "Moving the grid's samples"}


def command(
    config: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A work folder or a checkpoint; or a config, by file or name."
        ),
    ],
    checkpoint: Annotated[
        str | None,
        typer.Argument(metavar="[CHECKPOINT]", help="A config's weights. Default: random ones."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the model's own, or else D4.")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: smooth noise.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="HxW", help="The input's size.")] = None,
    dtype: Annotated[str, typer.Option(metavar="NAME", help="float64 or float32.")] = "float64",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the predictions beside an ordinary model's."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="CONFIG", help="That ordinary model. Default: MODEL with group C1."),
    ] = None,
    baseline_checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="Its weights. Default: random ones.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Measure how each output changes when the input is turned or flipped.

    The exit status is 1 if an error is larger than rounding explains.
    """
    import torch

    from mmswin.bench.plan import parse_size
    from mmswin.config.overrides import parse_options
    from mmswin.explain.equivariance.check import TOLERANCES, check
    from mmswin.explain.equivariance.picture import draw, require_target
    from mmswin.explain.equivariance.subject import Subject, without_symmetry
    from mmswin.runs import catalog

    require_choice("--dtype", dtype, TOLERANCES)
    if (baseline or baseline_checkpoint) and not out:
        raise ArgumentError("A baseline is only drawn. Add --out FILE.png.")
    if out:
        require_target(out, image)
    shape = parse_size(size) if size else None
    if shape and min(shape) < 1:
        raise ArgumentError(f"--size must be at least 1x1; got {size}.")
    with redirect_stdout(sys.stderr):  # what mmengine logs is not the result
        if checkpoint is None and not catalog.is_config(config):
            given, checkpoint = None, config
        else:
            given = config
        changes = parse_options(cfg_options or [])
        subject = Subject(given, checkpoint, getattr(torch, dtype), changes)
        if out and subject.is_classifier:
            raise ArgumentError("A classifier has no map to draw. Leave --out out.")
        subjects = [subject]
        if out and (baseline or baseline_checkpoint or len(subject.group) > 1):
            other = baseline or without_symmetry(subject.cfg)
            subjects.insert(0, Subject(other, baseline_checkpoint, subject.dtype))
            if subjects[0].is_segmentor != subject.is_segmentor or subjects[0].is_classifier:
                kind = "a segmentor" if subject.is_segmentor else "a detector or a backbone"
                raise ArgumentError(f"--baseline {baseline} must be {kind}, as {config} is.")
        pixels = subject.test_image(image, shape)
        report = check(subject, pixels, group)
        if out:
            draw(subjects, pixels, report.group, out)
            print(f"Drew {out}")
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
        verdict = f"The {report.part} is {'' if report.holds() else 'NOT '}equivariant"
        worst = f"the worst error is {error:.1e} ({output}, {element})"
        typer.echo(f"\n{verdict} to {report.group}: {worst}.")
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
        "part": report.part,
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
