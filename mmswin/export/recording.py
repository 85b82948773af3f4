"""From a graph module to an ONNX model.

This uses the TorchScript exporter, the one that torch 2.1 has too. It takes seconds where the one
built on ``torch.export`` takes minutes.
"""

import inspect
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmswin.errors import ExportError, MMSwinError, SetupError
from mmswin.export.graphs import Axes, Graph
from mmswin.export.substitutes import Substitutes
from mmswin.wording import first_line

OPSET = 17  # the first with LayerNormalization, and the last that torch 2.1 writes
INPUT = "image"


def require_onnx() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise SetupError(
            f"Exporting needs onnx and onnxruntime: {first_line(error)}. In mmswin's folder, "
            "run `pip install '.[export]'`."
        ) from error


def record(graph: Graph, image: Tensor, input_axes: tuple[str | None, ...], outputs: Axes) -> Any:
    """An ``onnx.ModelProto`` of standard operators."""
    import onnx

    axes = {INPUT: input_axes, **outputs}
    has_choice = "dynamo" in inspect.signature(torch.onnx.export).parameters
    exporter: dict[str, Any] = {"dynamo": False} if has_choice else {}
    file: Any = io.BytesIO()
    name = type(graph.model).__name__
    graph.forward = partial(_traced, graph.forward)  # type: ignore[method-assign]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of what may not hold at other sizes, which is checked
            torch.onnx.export(
                graph,
                (image,),
                file,
                input_names=[INPUT],
                output_names=list(outputs),
                dynamic_axes={
                    key: {axis: n for axis, n in enumerate(names) if n}
                    for key, names in axes.items()
                },
                opset_version=OPSET,
                **exporter,
            )
    except MMSwinError:
        raise
    except Exception as error:  # the exporter raises many kinds
        raise ExportError(
            f"torch cannot export this {name} to ONNX: {first_line(error)}"
        ) from error

    proto = onnx.load_from_string(file.getvalue())
    if custom := {f"{node.domain}::{node.op_type}" for node in proto.graph.node if node.domain}:
        raise ExportError(
            f"This {name} needs operators that standard ONNX lacks: {', '.join(sorted(custom))}."
        )
    return proto


def at_one_size(outputs: Axes) -> Axes:
    """The axes that still vary once the image's size is fixed."""
    kept = ("batch", "detections")
    return {key: tuple(n if n in kept else None for n in names) for key, names in outputs.items()}


def _traced(forward: Callable[[Tensor], Any], image: Tensor) -> Any:
    # Newer exporters switch their log on by mistake, and print the whole graph if they fail.
    torch._C._jit_set_onnx_log_enabled(False)
    with Substitutes():
        return forward(image)


def declare_sizes(proto: Any, outputs: Axes, example: Any) -> None:
    """State the outputs' fixed sizes, which the exporter's own inference loses."""
    for output, names, tensor in zip(proto.graph.output, outputs.values(), example, strict=True):
        dims = output.type.tensor_type.shape.dim
        for dim, name, size in zip(dims, names, tensor.shape, strict=False):
            if name is None:
                dim.dim_value = size
