"""Allocating the kernels' results and launching them. Importing this module imports Triton."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops import tf32
from mmswin.ops.backends.triton import kernels
from mmswin.ops.backends.triton.layout import Layout
from mmswin.ops.geometry import WindowGeometry

# The programs among which the bias gradient's sum over windows is divided: several for each of a
# large GPU's multiprocessors. It is fixed, so that the order of the sum is the same on any GPU.
PAIR_PROGRAMS = 1024


class Launcher:
    """The forward and backward pass of one attention call."""

    def __init__(
        self,
        qkv: Tensor,
        bias_table: Tensor,
        pad_value: Tensor,
        geometry: WindowGeometry,
        scale: float,
    ) -> None:
        batch, height, width, channels = qkv.shape
        rows, columns = geometry.axes(height, width)
        self.qkv = qkv
        self.heads = bias_table.shape[1]
        self.windows = batch * rows.windows * columns.windows
        self.layout = Layout.of(geometry, channels // (3 * self.heads), qkv.dtype)
        if qkv.dtype == torch.float32 and not tf32.is_allowed_in_products():
            # Three TF32 products give float32's accuracy, as in torch's own fused attention.
            self.layout = replace(self.layout, precision="tf32x3")
        self.block_programs = self.windows * self.heads * self.layout.blocks
        self.inputs = (
            *(tensor.contiguous() for tensor in (qkv, bias_table.t(), pad_value)),
            *(scale, height, width, self.heads, *geometry.shift, self.layout),
        )

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and the log of each softmax's denominator."""
        *size, channels = self.qkv.shape
        output = self.qkv.new_empty(*size, channels // 3)
        log_sums = self.qkv.new_empty(*size, self.heads, dtype=torch.float32)
        self._launch(kernels.forward, self.block_programs, output, log_sums)
        return output, log_sums

    def backward(
        self, grad_output: Tensor, output: Tensor, log_sums: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of ``qkv``, the bias table and the pad value."""
        qkv, layout = self.qkv, self.layout
        grad_qkv = qkv.new_empty(qkv.shape)
        padded_tokens = self.windows * layout.tokens - qkv.shape[:3].numel()
        grad_padding = qkv.new_empty(padded_tokens, qkv.shape[3])
        means = log_sums.new_empty(log_sums.shape)
        shared = (grad_qkv, grad_padding, grad_output.contiguous(), log_sums.contiguous(), means)
        if layout.blocks > 1:
            self._launch(
                kernels.backward_queries, self.block_programs, output.contiguous(), *shared
            )
            self._launch(kernels.backward_keys, self.block_programs, *shared)

        pairs = self.heads * layout.blocks**2
        shares = min(self.windows, max(PAIR_PROGRAMS // pairs, 1))
        grad_bias = log_sums.new_empty(shares, self.heads, layout.tokens, layout.tokens)
        self._launch(
            kernels.backward_pairs, shares * pairs, grad_bias, self.windows, shares, *shared
        )
        grad_table = _sum_by_offset(grad_bias.sum(0), layout.rows, layout.columns)
        return grad_qkv, grad_table, grad_padding.sum(0, dtype=qkv.dtype)

    def _launch(self, kernel: Any, programs: int, *arguments: Tensor | int) -> None:
        if programs:
            with torch.cuda.device_of(self.qkv):  # Triton launches on the current device
                # Eight warps would spill less, but each would repeat all of another's products.
                kernel[(programs,)](*arguments, *self.inputs, num_warps=4, num_stages=1)


def _sum_by_offset(grad_bias: Tensor, rows: int, columns: int) -> Tensor:
    """The table's gradient from a ``[heads, N, N]`` one; ``index_add`` would not repeat exactly.

    With the keys reversed, a pair's offset is the sum of its positions, which is what fold adds by.
    """
    by_offset = F.fold(grad_bias.flip(2), (2 * rows - 1, 2 * columns - 1), (rows, columns))
    return by_offset.flatten(1).t().contiguous()
