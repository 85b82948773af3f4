"""The linear layer and the norm, on one chunk of ``[tokens, channels]``, forward and backward.

Each step is named by the prefix of its two arguments in the operator, such as ``norm`` for
``norm_weight`` and ``norm_bias``. That is also where it finds its gradients.
"""

from typing import Any

from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import kernels
from mmswin.ops.native.registration import Gradients


class _Step:
    def __init__(self, arguments: Any, name: str, gradients: Gradients | None = None) -> None:
        weight, bias, gradients = f"{name}_weight", f"{name}_bias", gradients or {}
        self.weight, self.bias = getattr(arguments, weight), getattr(arguments, bias)
        self.grad_weight, self.grad_bias = gradients.get(weight), gradients.get(bias)


class LinearStep(_Step):
    def forward(
        self, x: Tensor, out: Tensor, residual: Tensor | None = None, scale: Tensor | None = None
    ) -> None:
        kernels.matmul(x, self.weight.t(), out, bias=self.bias, row_scale=scale, addend=residual)

    def forward_to_gelu(self, x: Tensor, out: Tensor, activated: Tensor) -> None:
        kernels.matmul(x, self.weight.t(), out, bias=self.bias, activated=activated)

    def backward_to_input(self, grad: Tensor, out: Tensor) -> None:
        kernels.matmul(grad, self.weight, out)

    def backward_to_parameters(self, grad: Tensor, x: Tensor) -> None:
        if self.grad_weight is not None:
            kernels.matmul(grad.t(), x, self.grad_weight, addend=self.grad_weight)
        if self.grad_bias is not None:
            total = self.grad_bias[None]
            kernels.matmul(grad.new_ones(1, len(grad)), grad, total, addend=total)


class NormStep(_Step):
    def __init__(self, arguments: Any, gradients: Gradients | None = None) -> None:
        super().__init__(arguments, "norm", gradients)
        self.eps = arguments.eps

    def forward(self, x: Tensor, out: Tensor) -> Tensor:
        kernels.layer_norm(x, self.weight, self.bias, self.eps, out)
        return out

    def backward(
        self, grad: Tensor, x: Tensor, out: Tensor | None, residual_grad: Tensor | None = None
    ) -> None:
        kernels.layer_norm_backward(
            x,
            self.weight,
            self.eps,
            grad,
            addend=residual_grad,
            grad_x=out,
            grad_weight=self.grad_weight,
            grad_bias=self.grad_bias,
        )


def token_rows(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


def per_token(branch_scale: Tensor | None, x: Tensor) -> Tensor | None:
    """Stochastic depth's factor for each image of ``x``, as one for each token."""
    if branch_scale is None:
        return None
    if branch_scale.requires_grad:
        raise ArgumentError("branch_scale gets no gradient from the native operators; detach it.")
    return branch_scale[:, None].expand(len(x), x.shape[1:-1].numel()).contiguous().view(-1)


def rows_of(tensor: Tensor | None, span: slice) -> Tensor | None:
    return None if tensor is None else tensor[span]


def add_branch(x: Tensor, branch: Tensor, branch_scale: Tensor | None) -> Tensor:
    """The residual sum in standard operators."""
    return x + (branch if branch_scale is None else branch * branch_scale.view(-1, 1, 1, 1))
