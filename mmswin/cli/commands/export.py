"""``mmswin export``."""

from pathlib import Path
from typing import Annotated

import typer

from mmswin.bench.plan import parse_size
from mmswin.cli import options
from mmswin.cli.image_options import say

PANEL = "Checkpoints"


def command(
    config: options.ConfigArgument,
    checkpoint: options.CheckpointArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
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
    from mmswin.config.overrides import parse_options
    from mmswin.export.recording import require_onnx
    from mmswin.runs.config import load_config

    fixed = parse_size(size) if size else None
    require_onnx()
    cfg = load_config(config, parse_options(cfg_options or []))  # which checks for the toolbox
    from mmswin.inference.exporting import export, preparation

    exported = export(cfg, checkpoint, out, fixed, backbone_only)
    say(f"Wrote {exported.path} ({exported.path.stat().st_size / 1e6:.1f} MB).")
    for name, shape in exported.shapes.items():
        say(f"  {name:12} [{', '.join(map(str, shape))}]")
    say("To prepare an image:")
    for step in preparation(exported.metadata):
        say(f"  {step}")
    if threshold := exported.metadata.get("threshold"):
        say(f"There is one logit: a pixel is of class 1 where its sigmoid is above {threshold}.")
    shapes = ", ".join("x".join(map(str, shape)) for shape in exported.errors)
    largest = max(exported.errors.values())
    say(f"Checked in ONNX Runtime at {shapes}: the largest error is {largest:.1g}.")
