"""A backward operator from a differentiable forward one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def write_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    grad_output: Tensor | None,
    destinations: Sequence[Tensor],
) -> None:
    """Run ``function(*inputs)`` again and copy each input's gradient to its destination.

    Without ``grad_output``, these are the gradients of the output's sum.
    """
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        output = function(*leaves)
    upstream = torch.ones_like(output) if grad_output is None else grad_output.to(output.dtype)
    gradients = torch.autograd.grad(output, leaves, upstream)
    for destination, gradient in zip(destinations, gradients, strict=True):
        destination.copy_(gradient)
