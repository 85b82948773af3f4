"""``mmswin::feed_forward``: the feed-forward network, a chunk of tokens at a time.

Backward keeps the input and the first layer's result. It computes the norm and GELU again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.native import kernels
from mmswin.ops.native.chunks import token_chunks
from mmswin.ops.native.registration import Gradients, register
from mmswin.ops.native.steps import (
    LinearStep,
    NormStep,
    add_branch,
    per_token,
    rows_of,
    token_rows,
)


class FeedForward(NamedTuple):
    """``down(gelu(up(x)))``, or with a norm ``x + branch_scale * down(gelu(up(norm(x))))``."""

    x: Tensor  # [B, H, W, C]
    up_weight: Tensor
    up_bias: Tensor | None
    down_weight: Tensor
    down_bias: Tensor | None
    norm_weight: Tensor | None
    norm_bias: Tensor | None
    branch_scale: Tensor | None  # [B]
    eps: float

    def definition(self) -> Tensor:
        x = self.x
        if self.norm_weight is not None:
            x = F.layer_norm(x, x.shape[-1:], self.norm_weight, self.norm_bias, self.eps)
        hidden = F.gelu(F.linear(x, self.up_weight, self.up_bias))
        branch = F.linear(hidden, self.down_weight, self.down_bias)
        return branch if self.norm_weight is None else add_branch(self.x, branch, self.branch_scale)

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        tokens = self.x.shape[:-1]
        return (*tokens, self.down_weight.shape[0]), (*tokens, self.up_weight.shape[0])

    def flops(self) -> int:
        return 2 * self.x.shape[:-1].numel() * (self.up_weight.numel() + self.down_weight.numel())

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        x, out, scale = token_rows(self.x), token_rows(out), per_token(self.branch_scale, self.x)
        up, down, norm = LinearStep(self, "up"), LinearStep(self, "down"), NormStep(self)
        chunks = token_chunks(len(x), len(up.weight))
        activations = kernels.empty(x, chunks[0].stop, len(up.weight))
        narrow = kernels.empty(x, chunks[0].stop, x.shape[1])
        for chunk in chunks:
            inputs, result = x[chunk], out[chunk]
            activated, spare = activations[: len(inputs)], narrow[: len(inputs)]
            hidden = activated if stash is None else token_rows(stash)[chunk]
            if norm.weight is None:
                up.forward_to_gelu(inputs, hidden, activated)
                down.forward(activated, result)
            else:
                up.forward_to_gelu(norm.forward(inputs, spare), hidden, activated)
                down.forward(activated, result, inputs, rows_of(scale, chunk))

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        x, grad, hidden = token_rows(self.x), token_rows(grad), token_rows(stash)
        grad_x = token_rows(gradients["x"]) if "x" in gradients else None
        up, down = LinearStep(self, "up", gradients), LinearStep(self, "down", gradients)
        norm = NormStep(self, gradients)
        scale = None if norm.weight is None else per_token(self.branch_scale, self.x)
        chunks = token_chunks(len(x), 2 * hidden.shape[1])
        wide = kernels.empty(x, 2, chunks[0].stop, hidden.shape[1])
        narrow = kernels.empty(x, chunks[0].stop, x.shape[1])
        for chunk in chunks:
            inputs, incoming = x[chunk], grad[chunk]
            (activated, grad_hidden), spare = wide[:, : len(inputs)], narrow[: len(inputs)]
            grad_branch = incoming if scale is None else incoming * scale[chunk, None]
            down.backward_to_input(grad_branch, grad_hidden)
            kernels.gelu_backward(hidden[chunk], grad_hidden, activated)
            down.backward_to_parameters(grad_branch, activated)
            if norm.weight is not None:
                up.backward_to_parameters(grad_hidden, norm.forward(inputs, spare))
                up.backward_to_input(grad_hidden, spare)
                norm.backward(spare, inputs, rows_of(grad_x, chunk), incoming)
            else:
                up.backward_to_parameters(grad_hidden, inputs)
                if grad_x is not None:
                    up.backward_to_input(grad_hidden, grad_x[chunk])


feed_forward = register("feed_forward", FeedForward)
