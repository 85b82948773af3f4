"""``mmswin export``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.bench.plan import parse_size
from mmswin.cli import model_options, options
from mmswin.wording import say

PANEL = "Checkpoints"


def command(
    model: model_options.ModelArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write. Default: model.onnx.")
    ] = None,
    config: model_options.Config = None,
    end_to_end: Annotated[
        bool,
        typer.Option(
            "--end-to-end", help="Take 8-bit RGB of any size, and answer as predict does."
        ),
    ] = False,
    score_thr: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="An end-to-end detector's threshold. Default: 0.3."),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="Fix the input's size, for a model that takes no other."),
    ] = None,
    backbone_only: Annotated[
        bool, typer.Option("--backbone-only", help="Write the backbone alone, which gives maps.")
    ] = False,
    cfg_options: options.CfgOptions = None,
) -> None:
    """Write a model as ONNX for any batch, height and width, once ONNX Runtime agrees with it."""
    from mmswin.export.recording import require_onnx
    from mmswin.inference.exporting import instructions

    fixed = parse_size(size) if size else None
    require_onnx()
    exported = model_options.load_model(model, config, cfg_options, "cpu").export(
        out, end_to_end=end_to_end, score_thr=score_thr, size=fixed, backbone_only=backbone_only
    )
    say(f"Wrote {exported.path} ({exported.path.stat().st_size / 1e6:.1f} MB).")
    for name, shape in exported.shapes.items():
        say(f"  {name:12} [{', '.join(map(str, shape))}]")
    say("To prepare an image:")
    for step in instructions(exported.metadata):
        say(f"  {step}")
    if threshold := exported.metadata.get("threshold"):
        say(f"There is one logit: a pixel is of class 1 where its sigmoid is above {threshold}.")
    shapes = ", ".join("x".join(map(str, shape)) for shape in exported.errors)
    largest = max(exported.errors.values())
    say(f"Checked in ONNX Runtime at {shapes}: the largest error is {largest:.1g}.")
