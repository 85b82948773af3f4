"""``mmswin::attention_branch``: V1's attention branch, a band of windows at a time.

Backward keeps the input and qkv. It computes the norm again, and the attention kernel's backward
pass gives back the attended values, from the weights that it computes anyway.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.geometry import WindowGeometry
from mmswin.ops.native import kernels
from mmswin.ops.native.attention import Attention, attention_flops, geometry_of
from mmswin.ops.native.chunks import Band, window_bands
from mmswin.ops.native.registration import Gradients, register
from mmswin.ops.native.steps import (
    LinearStep,
    NormStep,
    add_branch,
    per_token,
    rows_of,
    token_rows,
)


class AttentionBranch(NamedTuple):
    """``x + branch_scale * proj(attention(qkv(norm(x))))``. The stash is qkv, band after band."""

    x: Tensor  # [B, H, W, C]
    norm_weight: Tensor
    norm_bias: Tensor
    qkv_weight: Tensor
    qkv_bias: Tensor | None
    bias_table: Tensor
    proj_weight: Tensor
    proj_bias: Tensor | None
    branch_scale: Tensor | None  # [B]
    eps: float
    window: Sequence[int]
    shift: Sequence[int]
    pad_after_shift: bool
    scale: float

    @property
    def geometry(self) -> WindowGeometry:
        return geometry_of(self.window, self.shift, self.pad_after_shift)

    def definition(self) -> Tensor:
        x = F.layer_norm(self.x, self.x.shape[-1:], self.norm_weight, self.norm_bias, self.eps)
        qkv = F.linear(x, self.qkv_weight, self.qkv_bias)
        attention = Attention(qkv, self.bias_table, self._pad_value(), *self.geometry, self.scale)
        branch = F.linear(attention.definition(), self.proj_weight, self.proj_bias)
        return add_branch(self.x, branch, self.branch_scale)

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.x.shape, (*self.x.shape[:-1], self.qkv_weight.shape[0])

    def flops(self) -> int:
        weights = self.qkv_weight.numel() + self.proj_weight.numel()
        attended = (*self.x.shape[:-1], self.proj_weight.shape[1])
        return 2 * self.x.shape[:-1].numel() * weights + attention_flops(attended, self.geometry)

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        x, out, scale = token_rows(self.x), token_rows(out), per_token(self.branch_scale, self.x)
        norm, to_qkv, proj = NormStep(self), LinearStep(self, "qkv"), LinearStep(self, "proj")
        bands, pad_value = self._bands(), self._pad_value()
        longest = max(band.tokens for band in bands)
        narrow = kernels.empty(x, longest, x.shape[1])
        if stash is None:
            wide = kernels.empty(x, longest, len(pad_value))
            band_qkvs = tuple(wide[: band.tokens] for band in bands)
        else:
            band_qkvs = token_rows(stash).split([band.tokens for band in bands])

        for band, qkv in zip(bands, band_qkvs, strict=True):
            spare = narrow[: band.tokens]
            for span, part in band.parts():
                norm.forward(x[span], spare[part])
            to_qkv.forward(spare, qkv)
            qkv_map, attended = qkv.view(*band.size, -1), spare.view(*band.size, -1)
            kernels.attention(
                qkv_map, self.bias_table, pad_value, band.geometry, self.scale, attended
            )
            for span, part in band.parts():
                proj.forward(spare[part], out[span], x[span], rows_of(scale, span))

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        x, grad, scale = token_rows(self.x), token_rows(grad), per_token(self.branch_scale, self.x)
        grad_x = token_rows(gradients["x"]) if "x" in gradients else None
        to_qkv, proj = LinearStep(self, "qkv", gradients), LinearStep(self, "proj", gradients)
        norm, bands, pad_value = NormStep(self, gradients), self._bands(), self._pad_value()
        longest = max(band.tokens for band in bands)
        narrow = kernels.empty(x, 3, longest, x.shape[1])
        wide = kernels.empty(x, longest, len(pad_value))
        band_qkvs = token_rows(stash).split([band.tokens for band in bands])

        for band, qkv in zip(bands, band_qkvs, strict=True):
            grad_branch, grad_attended, attended = narrow[:, : band.tokens]
            grad_qkv = wide[: band.tokens]
            for span, part in band.parts():
                torch.mul(
                    grad[span], 1 if scale is None else scale[span, None], out=grad_branch[part]
                )
            proj.backward_to_input(grad_branch, grad_attended)
            kernels.attention_backward(
                qkv.view(*band.size, -1),
                self.bias_table,
                pad_value,
                band.geometry,
                self.scale,
                grad_attended.view(*band.size, -1),
                out=attended.view(*band.size, -1),
                grad_qkv=grad_qkv.view(*band.size, -1),
                grad_table=gradients.get("bias_table"),
                grad_pad_value=to_qkv.grad_bias,
            )
            proj.backward_to_parameters(grad_branch, attended)

            normalised, grad_normalised = attended, grad_attended  # their memory is free again
            for span, part in band.parts():
                norm.forward(x[span], normalised[part])
            to_qkv.backward_to_parameters(grad_qkv, normalised)
            to_qkv.backward_to_input(grad_qkv, grad_normalised)
            for span, part in band.parts():
                norm.backward(grad_normalised[part], x[span], rows_of(grad_x, span), grad[span])

    def _bands(self) -> list[Band]:
        return window_bands(self.x.shape[:3], self.geometry, len(self.qkv_weight))

    def _pad_value(self) -> Tensor:
        return self.x.new_zeros(len(self.qkv_weight)) if self.qkv_bias is None else self.qkv_bias


attention_branch = register("attention_branch", AttentionBranch)
