"""``mmswin::project``: a linear layer on the patches of a map, a chunk of them at a time.

This is the patch embedding, patch merging and, with 1x1 patches, a plain linear layer. Backward
keeps only the map, and gathers and normalises its patches again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.native import kernels
from mmswin.ops.native.chunks import token_chunks
from mmswin.ops.native.registration import Gradients, register
from mmswin.ops.native.steps import LinearStep, NormStep, token_rows


class Project(NamedTuple):
    """``linear(norm(patches))``, where the norm is optional.

    A patch is ordered (channel, row, column). The map is padded with zeros to whole patches.
    """

    x: Tensor  # [B, H, W, C], with any strides
    linear_weight: Tensor
    linear_bias: Tensor | None
    norm_weight: Tensor | None
    norm_bias: Tensor | None
    eps: float
    patch: Sequence[int]

    def definition(self) -> Tensor:
        (_, height, width, _), (rows, columns) = self.x.shape, self.patch
        x = F.pad(self.x, (0, 0, 0, -width % columns, 0, -height % rows))
        x = x.unfold(1, rows, rows).unfold(2, columns, columns).flatten(3)
        if self.norm_weight is not None:
            x = F.layer_norm(x, x.shape[-1:], self.norm_weight, self.norm_bias, self.eps)
        return F.linear(x, self.linear_weight, self.linear_bias)

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        (batch, height, width, _), (rows, columns) = self.x.shape, self.patch
        grid = ((height + rows - 1) // rows, (width + columns - 1) // columns)
        return (batch, *grid, self.linear_weight.shape[0]), (0,)

    def flops(self) -> int:
        batch, rows, columns, _ = self.shapes()[0]
        return 2 * batch * rows * columns * self.linear_weight.numel()

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        out, linear, norm = token_rows(out), LinearStep(self, "linear"), NormStep(self)
        if self._is_plain_linear():
            linear.forward(token_rows(self.x), out)
            return
        chunks = token_chunks(len(out), self._patch_size())
        buffer = kernels.empty(out, chunks[0].stop, self._patch_size())
        for chunk in chunks:
            patches = buffer[: chunk.stop - chunk.start]
            kernels.gather_patches(self.x, self.patch, chunk.start, patches)
            if norm.weight is not None:
                norm.forward(patches, patches)
            linear.forward(patches, out[chunk])

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        grad, grad_x = token_rows(grad), gradients.get("x")
        linear, norm = LinearStep(self, "linear", gradients), NormStep(self, gradients)
        if self._is_plain_linear():
            linear.backward_to_parameters(grad, token_rows(self.x))
            if grad_x is not None:
                linear.backward_to_input(grad, token_rows(grad_x))
            return
        chunks = token_chunks(len(grad), 2 * self._patch_size())
        buffers = kernels.empty(grad, 2, chunks[0].stop, self._patch_size())
        for chunk in chunks:
            patches, spare = buffers[:, : chunk.stop - chunk.start]
            kernels.gather_patches(self.x, self.patch, chunk.start, patches)
            inputs = patches if norm.weight is None else norm.forward(patches, spare)
            linear.backward_to_parameters(grad[chunk], inputs)
            if grad_x is not None or norm.weight is not None:
                linear.backward_to_input(grad[chunk], spare)
            if norm.weight is not None:
                norm.backward(spare, patches, spare)
            if grad_x is not None:
                kernels.scatter_patches(grad_x, self.patch, chunk.start, spare)

    def _patch_size(self) -> int:
        return self.x.shape[3] * self.patch[0] * self.patch[1]

    def _is_plain_linear(self) -> bool:
        return max(self.patch) == 1 and self.norm_weight is None and self.x.is_contiguous()


project = register("project", Project, strided_input=True)
