"""``mmswin bench``."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from mmswin.bench import results
from mmswin.bench.plan import DEFAULT_PARTS, DTYPES, PARTS, Plan, parse_names, parse_size

PANEL = "Environment"


def command(
    parts: Annotated[
        str, typer.Option(metavar="NAMES", help=f"Any of {', '.join(PARTS)}, with commas; or all.")
    ] = ",".join(DEFAULT_PARTS),
    contenders: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Any of mmswin, mmswin-BACKEND, mmdet, mmseg, timm, torchvision, onnxruntime, "
            "openvino, compile, resnet50, resnext101, floor, with commas. Default: those that can "
            "run.",
        ),
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = "cpu",
    dtype: Annotated[
        str, typer.Option(metavar="NAME", help=f"{', '.join(DTYPES)}; half precision is autocast.")
    ] = "float32",
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: torch's own.")] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="Fresh processes for each figure.")
    ] = Plan.repeats,
    size: Annotated[
        str | None, typer.Option(metavar="HxW", help="Replace each part's image size.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", help="Replace each part's batch size.")
    ] = None,
    json: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save every sample and ratio. `-` prints them instead of tables."
        ),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown tables.")] = False,
    show: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Print a saved run instead of measuring.")
    ] = None,
) -> None:
    """Measure Swin-T's time and memory against the installed peers. Takes a few minutes.

    Each Swin gets the same random weights, and is timed only if it agrees with the reference.
    --parts attention,growth compares the paper's attention methods instead.
    """
    from mmswin.bench.tables import Printer

    plan = Plan(
        parse_names(parts),
        None if contenders is None else parse_names(contenders),
        device,
        dtype,
        threads,
        repeats,
        None if size is None else parse_size(size),
        batch,
    )
    json_only = json == Path("-")
    if json and not json_only:
        results.check_writable(json)
    printer = Printer(markdown)
    for report in [results.read(show)] if show else _measure(plan):
        if json and not json_only:
            results.write(report, json)
        if not json_only:
            printer.show(report)
    if json_only:
        typer.echo(results.to_json(report), nl=False)
    if results.has_problems(report):
        raise typer.Exit(1)


def _measure(plan: Plan) -> Iterable[results.Report]:
    from mmswin.bench import schedule

    return schedule.run(plan)
