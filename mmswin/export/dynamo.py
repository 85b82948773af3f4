"""Recording with the exporter that is built on ``torch.export``. Needs onnxscript."""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_index, aten_remainder_scalar
from torch import Tensor, nn

from mmswin.export.graphs import Axes

OPSET = 18  # the first that this exporter writes


def record(graph: nn.Module, image: Tensor, axes: Axes) -> Any:
    """``axes`` names the input and its axes, and then the outputs and theirs."""
    (name, input_axes), *outputs = axes.items()
    if input_axes[0] == "batch":  # torch.export takes a size of 1 for a constant
        image = torch.cat([image, image])
    sizes = {axis: torch.export.Dim.DYNAMIC for axis, each in enumerate(input_axes) if each}
    program = torch.export.export(graph, (image,), dynamic_shapes=(sizes,), strict=False)
    exported: Any = torch.onnx.export(
        program,
        input_names=[name],
        output_names=[key for key, _ in outputs],
        opset_version=OPSET,
        custom_translation_table=_TRANSLATIONS,
        verbose=False,
    )
    proto = exported.model_proto
    for value in (*proto.graph.input, *proto.graph.output):
        for dim, each in zip(value.type.tensor_type.shape.dim, axes[value.name], strict=False):
            if each:
                dim.dim_param = each
    del proto.graph.value_info[:]  # in torch's symbols, which assume maps larger than one cell
    return proto


def _remainder(values: Any, divisor: Any) -> Any:
    """onnxscript's own fails on a divisor that is a size."""
    if isinstance(divisor, int | float):
        return aten_remainder_scalar(values, divisor)
    return op.Mod(values, op.CastLike(divisor, values))


def _index(values: Any, indices: Sequence[Any]) -> Any:
    """onnxscript transposes the tensor before and after, even to index one axis."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) > 1 or given[0][1].dtype.name == "BOOL":
        return aten_index(values, indices)
    return op.Gather(values, given[0][1], axis=given[0][0])


_TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.remainder.Scalar: _remainder,
    torch.ops.aten.index.Tensor: _index,
}
