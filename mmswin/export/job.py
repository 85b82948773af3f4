"""One export: record, check, and only then write."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from mmswin.backbones import arguments
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ArgumentError, ExportError
from mmswin.export import checking, copies, recording
from mmswin.export.checking import Shape
from mmswin.export.description import attach, describe, in_channels
from mmswin.export.end_to_end import INPUT_AXES, Preparation, end_to_end, picture
from mmswin.export.graphs import Classifier, Graph, Segmentor
from mmswin.files import replacing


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
    with _exporting(path):
        proto, described, errors = _checked(module, fixed)
        return _write(proto, path, {**described, **(metadata or {})}, errors)


def export_end_to_end(
    module: nn.Module, path: Path, preparation: Preparation, metadata: Mapping[str, Any]
) -> Exported:
    """Write a file that prepares its image too, once the plain file has passed its finer check."""
    with _exporting(path):
        eager = end_to_end(_graph_for(copies.for_inference(module)), preparation).eval()
        _checked(module, _fixed_size(module))
        image = picture(checking.RECORDED)
        graph = end_to_end(_graph_for(copies.for_recording(eager.model)), preparation).eval()
        example = checking.run_eager(eager, image)
        proto = recording.record(graph, image, INPUT_AXES, eager.axes(example))
        recording.declare_sizes(proto, eager.axes(example), example)
        errors = checking.check(proto, eager, picture, checking.WHOLE_IMAGES)
        described = {"task": eager.task, "end_to_end": True, **eager.describe(), **metadata}
        return _write(proto, path, described, errors)


def _checked(
    module: nn.Module, fixed: tuple[int, int] | None
) -> tuple[Any, dict[str, Any], dict[Shape, float]]:
    """The ONNX model of a module, what the module says of itself, and the errors of the check."""
    eager = _graph_for(copies.for_inference(module)).eval()
    described = describe(eager)
    noise = partial(checking.noise, in_channels(eager.model))
    image = noise((1, *fixed) if fixed else checking.RECORDED)
    example = checking.run_eager(eager, image)
    outputs = recording.at_one_size(eager.axes(example)) if fixed else eager.axes(example)

    graph = _graph_for(copies.for_recording(eager.model)).eval()
    axes = ("batch",) if fixed else ("batch", None, "height", "width")
    proto = recording.record(graph, image, axes, outputs)
    recording.declare_sizes(proto, outputs, example)
    shapes = [(n, *fixed) for n in (2, 1, 3)] if fixed else checking.CHECKED + checking.EXTREMES
    return proto, described, checking.check(proto, eager, noise, shapes)


def _write(
    proto: Any, path: Path, described: dict[str, Any], errors: dict[Shape, float]
) -> Exported:
    attach(proto, described)
    with replacing(path) as file:
        file.write_bytes(proto.SerializeToString())
    declared = {
        each.name: [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*proto.graph.input, *proto.graph.output)
    }
    return Exported(path, declared, described, errors)


@contextmanager
def _exporting(path: Path) -> Iterator[None]:
    """A bad path fails at once. The result is the same whichever modes the caller is in."""
    recording.require_onnx()
    try:
        if path.is_dir():
            raise ExportError(f"{path} is a folder. Name the file, such as {path / 'model.onnx'}.")
        if path.exists() and path.suffix.lower() != ".onnx":
            raise ExportError(f"{path} exists, and is not an .onnx file. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from error


def _fixed_size(module: nn.Module) -> tuple[int, int] | None:
    vit = next((each for each in module.modules() if isinstance(each, EquivariantViT)), None)
    return None if vit is None else (vit.design.img_size, vit.design.img_size)


def _graph_for(model: nn.Module) -> Graph:
    # By name, so that no toolbox is imported for a model of another.
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if ("mmdet", "BaseDetector") in bases:
        from mmswin.export.detection.graph import Detector

        return Detector(model)
    if ("mmseg", "BaseSegmentor") in bases:
        if ("mmseg", "EncoderDecoder") not in bases or isinstance(model.decode_head, nn.ModuleList):
            raise ExportError(
                f"Cannot export a {type(model).__name__}. Segmentors must be an EncoderDecoder "
                "with one decode head, such as UperNet."
            )
        return Segmentor(model)
    return Classifier(model) if ("mmpretrain", "ImageClassifier") in bases else Graph(model)
