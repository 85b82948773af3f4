"""One export: record, check, and only then write."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from mmswin.backbones import arguments
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ArgumentError
from mmswin.export import checking, copies, recording
from mmswin.export.checking import Shape
from mmswin.export.description import attach, describe, in_channels
from mmswin.export.errors import ExportError
from mmswin.export.graphs import graph_for


class Exported(NamedTuple):
    """What was written."""

    path: Path
    shapes: dict[str, list[int | str]]  # of the input and the outputs; a name is a dynamic axis
    metadata: dict[str, Any]
    errors: dict[Shape, float]  # the largest, at each checked (batch, height, width)


def export_onnx(
    module: nn.Module,
    path: str | os.PathLike[str],
    *,
    size: int | Sequence[int] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Exported:
    """Write a backbone, classifier, segmentor or R-CNN as ONNX, for any batch, height and width.

    The file computes in float32 what ``module.eval()`` does. It is first checked in ONNX Runtime at
    other shapes; if that fails, ``ExportError`` is raised and ``path`` stays as it was.

    Args:
        module: The model, which is not changed.
        path: The file to write. An older ``.onnx`` file is replaced.
        size: Fix the height and width, for a model that takes no others. The batch stays dynamic.
        metadata: More entries for the file's metadata, such as ``classes``.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentError(
            f"export_onnx takes a module, then a path; got {type(module).__name__}."
        )
    path = Path(path).expanduser()
    fixed = _fixed_size(module) if size is None else arguments.pair("size", size)
    recording.require_onnx()
    with _draft_of(path) as draft, _plain_inference():
        eager = graph_for(copies.for_inference(module)).eval()
        described = {**describe(eager), **(metadata or {})}
        channels = in_channels(eager.model)
        image = checking.noise(channels, (1, *fixed) if fixed else checking.RECORDED)
        example = checking.run_eager(eager, image)
        outputs = recording.at_one_size(eager.axes(example)) if fixed else eager.axes(example)

        graph = graph_for(copies.for_recording(eager.model)).eval()
        proto = recording.record(graph, image, outputs, any_size=not fixed)
        recording.declare_sizes(proto, outputs, example)
        attach(proto, described)
        shapes = [(n, *fixed) for n in (2, 1, 3)] if fixed else checking.CHECKED + checking.EXTREMES
        errors = checking.check(proto, eager, channels, shapes)
        with draft.open("wb") as file:
            file.write(proto.SerializeToString())
            file.flush()
            os.fsync(file.fileno())
    declared = {
        each.name: [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*proto.graph.input, *proto.graph.output)
    }
    return Exported(path, declared, described, errors)


@contextmanager
def _plain_inference() -> Iterator[None]:
    """The same, whichever modes the caller is in."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


def _fixed_size(module: nn.Module) -> tuple[int, int] | None:
    vit = next((each for each in module.modules() if isinstance(each, EquivariantViT)), None)
    return None if vit is None else (vit.design.img_size, vit.design.img_size)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file that takes the place of ``path`` if the block succeeds. A bad path fails at once."""
    try:
        if path.is_dir():
            raise ExportError(f"{path} is a folder. Name the file, such as {path / 'model.onnx'}.")
        if path.exists() and path.suffix.lower() != ".onnx":
            raise ExportError(f"{path} exists, and is not an .onnx file. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".exporting-", dir=path.parent) as staging:
            draft = Path(staging, path.name)
            yield draft
            draft.replace(path)
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from error
