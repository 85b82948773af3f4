"""Running an exported model in ONNX Runtime against the eager one, at shapes it never saw."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from mmswin.errors import ExportError
from mmswin.export.graphs import Graph, Mismatch
from mmswin.export.recording import INPUT
from mmswin.wording import first_line

Shape = tuple[int, int, int]  # batch, height, width

RECORDED: Shape = (1, 224, 224)
CHECKED: tuple[Shape, ...] = ((2, 224, 224), (1, 256, 320), (1, 201, 333))
# Maps smaller than a window, down to one cell, and a long one. Not every model takes these.
EXTREMES: tuple[Shape, ...] = ((3, 70, 13), (1, 35, 1030))
WHOLE_IMAGES: tuple[Shape, ...] = ((1, 480, 640), (1, 333, 201), (1, 57, 90))


def noise(channels: int, shape: Shape) -> Tensor:
    """The same images at every call. The caller's random state is left alone."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape[0], channels, *shape[1:], generator=generator)


def run_eager(graph: Graph, image: Tensor) -> Sequence[Tensor]:
    name = type(graph.model).__name__
    try:
        return graph.expected(image)
    except ExportError:
        raise
    except Exception as error:  # whatever the model raises
        raise ExportError(
            f"This {name} itself fails on {list(image.shape)} images ({first_line(error)}). "
            "If it takes one size only, export it with that size (--size)."
        ) from error


def check(
    proto: Any, graph: Graph, images: Callable[[Shape], Tensor], shapes: Sequence[Shape]
) -> dict[Shape, float]:
    """The largest error at each shape that the model takes. Raises if one is too large."""
    errors: dict[Shape, float] = {}
    variants = graph.variants()
    # A variant shows more than the file as it is, which then needs only one run.
    rounds = [({}, shapes[:1] if variants else shapes), *((each, shapes) for each in variants)]
    for values, chosen in rounds:
        with _with_values(proto, graph, values):
            session = _session(proto, graph)
            for shape in chosen:
                image = images(shape)
                try:
                    expected = run_eager(graph, image)
                except ExportError:
                    if shape in EXTREMES:
                        continue
                    raise
                errors[shape] = max(errors.get(shape, 0), _compare(session, graph, image, expected))
    return errors


def _compare(session: Any, graph: Graph, image: Tensor, expected: Sequence[Tensor]) -> float:
    name, shape = type(graph.model).__name__, list(image.shape)
    if not all(each.isfinite().all() for each in expected):
        raise ExportError(
            f"This {name} gives NaN or infinite values on {shape} images, so an export cannot be "
            "checked. Use an earlier checkpoint."
        )
    try:
        try:
            actual = session.run(None, {INPUT: image.numpy()})
        except Exception as error:  # ONNX Runtime's classes have no common base
            raise Mismatch(f"fails ({first_line(error)})") from error
        return graph.difference([torch.from_numpy(each) for each in actual], expected)
    except Mismatch as mismatch:
        raise ExportError(
            f"The export of this {name} failed its check, and no file was written: on {shape} "
            f"images it {mismatch}. {_remedy(graph)}"
        ) from mismatch


def _remedy(graph: Graph) -> str:
    for each in graph.modules():
        kind = type(each)
        if kind.__name__.startswith("SwinTransformer") and not kind.__module__.startswith("mmswin"):
            return (
                "Its Swin records the sizes that it saw. Use type='mmswin.SwinTransformer' (or "
                "V2), which loads the same weights."
            )
    return "A layer may turn a size into a Python number, or branch on one; --size fixes the size."


def _session(proto: Any, graph: Graph) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # failures are raised as well
    try:
        return onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ExportError(
            f"ONNX Runtime cannot load the export of this {type(graph.model).__name__}: "
            f"{first_line(error)}"
        ) from error


@contextmanager
def _with_values(proto: Any, graph: Graph, values: dict[str, float]) -> Iterator[None]:
    """Set buffers of the graph, and the file's constants of the same names, for a while."""
    from onnx.numpy_helper import from_array

    def assign(name: str, value: Tensor) -> None:
        graph.get_buffer(name).copy_(value)
        constant = next(each for each in proto.graph.initializer if each.name == name)
        constant.CopyFrom(from_array(value.numpy(), name))

    before = {name: graph.get_buffer(name).clone() for name in values}
    for name, value in values.items():
        assign(name, torch.full_like(before[name], value))
    yield
    for name, buffer in before.items():
        assign(name, buffer)
