"""From a graph module to an ONNX model.

torch has two exporters. The deprecated one, on TorchScript, is used while torch has it: it takes a
tenth of the time, and writes an older opset. ``dynamo.py`` records with the other.
"""

import io
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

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
    axes = {INPUT: input_axes, **outputs}
    name = type(graph.model).__name__
    graph.forward = partial(_substituted, graph.forward)  # type: ignore[method-assign]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of what may not hold at other sizes, which is checked
            exporter = _with_torchscript if has_torchscript_exporter() else _with_dynamo
            proto = exporter(graph, image, axes)
    except MMSwinError:
        raise
    except Exception as error:  # the exporter raises many kinds
        raise ExportError(
            f"torch cannot export this {name} to ONNX: {first_line(error)}"
        ) from error

    if custom := {f"{node.domain}::{node.op_type}" for node in proto.graph.node if node.domain}:
        raise ExportError(
            f"This {name} needs operators that standard ONNX lacks: {', '.join(sorted(custom))}."
        )
    return proto


def at_one_size(outputs: Axes) -> Axes:
    """The axes that still vary once the image's size is fixed."""
    kept = ("batch", "detections")
    return {key: tuple(n if n in kept else None for n in names) for key, names in outputs.items()}


@cache
def has_torchscript_exporter() -> bool:
    """Found by trying, since nobody knows what torch will leave of it."""
    try:
        _with_torchscript(nn.ReLU(), torch.zeros(1), {INPUT: ("batch",), "output": ("batch",)})
    except Exception:
        return False
    return True


def _with_torchscript(graph: nn.Module, image: Tensor, axes: Axes) -> Any:
    import onnx

    # Before torch 2.5 there was no other to choose.
    exporter: dict[str, Any] = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    file: Any = io.BytesIO()
    torch.onnx.export(
        graph,
        (image,),
        file,
        input_names=[INPUT],
        output_names=list(axes)[1:],
        dynamic_axes={
            key: {axis: n for axis, n in enumerate(names) if n} for key, names in axes.items()
        },
        opset_version=OPSET,
        **exporter,
    )
    return onnx.load_from_string(file.getvalue())


def _with_dynamo(graph: Graph, image: Tensor, axes: Axes) -> Any:
    if graph.task == "detection" or not image.is_floating_point():
        raise ExportError(
            "A detector, and any --end-to-end file, needs the TorchScript exporter, which torch "
            f"{torch.__version__} lacks. Export in an environment with torch 2.14."
        )
    if not find_spec("onnxscript"):
        raise SetupError(
            f"torch {torch.__version__} exports with onnxscript. Run `pip install onnxscript`."
        )
    from mmswin.export import dynamo

    return dynamo.record(graph, image, axes)


def _substituted(forward: Callable[[Tensor], Any], image: Tensor) -> Any:
    if torch.jit.is_tracing():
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
