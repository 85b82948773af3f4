"""When the native operators must leave a computation to torch's own."""

import torch
from torch import Tensor, nn

from mmswin.ops.native import library
from mmswin.ops.tracing import is_transforming, may_be_exporting


def refusal(*tensors: Tensor | None) -> str | None:
    """Why no native operator can take these tensors, whatever their dtype, or None if one can."""
    for tensor in tensors:
        if tensor is not None and tensor.device.type != "cpu":
            return f"it runs on the CPU, and a tensor is on {tensor.device}"
    if library.active is None:
        return library.why_inactive
    if may_be_exporting():
        return "an exported graph may hold only standard operators"
    if is_transforming():
        return "it has no rules for torch.func transforms or forward-mode differentiation"
    for tensor in tensors:
        if tensor is not None and type(tensor) not in (Tensor, nn.Parameter):
            return f"it reads plain tensors, not {type(tensor).__name__}"
        if tensor is not None and tensor.layout != torch.strided:
            return f"it reads dense tensors, not {tensor.layout}"
    return None
