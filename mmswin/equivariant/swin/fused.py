"""The equivariant Swin's fused forms. In inference, group linear layers have a Fourier kernel."""

from typing import Any

import torch
from torch import Tensor, nn

from mmswin.backbones import fused as ordinary
from mmswin.backbones.swin import Block
from mmswin.equivariant.swin.fields import FieldDropout, FieldFeedForward, FieldNorm
from mmswin.equivariant.swin.frames import Frames
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.equivariant.swin.oriented import OrientedAttention
from mmswin.equivariant.swin.patches import FramedPatchMerging
from mmswin.ops import native
from mmswin.ops.fusion import apply_linear, apply_norm, can_fuse, fused_form
from mmswin.ops.native import fourier
from mmswin.ops.overrides import is_standard, watch
from mmswin.ops.tracing import is_tracing

for _kind in (FieldDropout, FieldFeedForward, FieldNorm, GroupLinear, OrientedAttention):
    watch(_kind)


class FieldBlock(Block):
    """Swin's block, with the fused form that suits layers on fields."""


@fused_form(FieldBlock)
def run_block(block: FieldBlock, x: Tensor) -> Tensor:
    return _feed_forward_branch(block, _attention_branch(block, x))


@fused_form(FramedPatchMerging)
def merge(layer: FramedPatchMerging, x: Tensor) -> Tensor:
    x, backend = layer.join(x), layer.backend
    norm = None if is_standard(layer.norm, nn.Identity) else layer.norm
    before, after = (None, norm) if layer.post_norm else (norm, None)
    if _can_run(backend, x, before, layer.reduction):
        x = _run(x, before, layer.reduction)
    else:
        x = x if before is None else apply_norm(before, x, backend)
        x = apply_linear(layer.reduction, x, backend)
    return x if after is None else apply_norm(after, x, backend)


def _attention_branch(block: Block, x: Tensor) -> Tensor:
    layer = ordinary.standard_attention(block, OrientedAttention)
    if (
        layer is None
        or block.training
        or layer.training
        or not is_standard(layer.proj_drop, FieldDropout)
        or layer.proj_drop.training
        or not _can_run(block.backend, x, block.norm1, layer.qkv, layer.proj)
    ):
        return ordinary.attention_branch(block, x)
    qkv = _run(x, block.norm1, layer.qkv, entering=layer.frames)
    attended = layer.attend_in_frames(qkv.chunk(len(layer.frames.batches)), layer.qkv.bias)
    return _run(torch.cat(attended), None, layer.proj, residual=x, leaving=layer.frames)


def _feed_forward_branch(block: Block, x: Tensor) -> Tensor:
    norm, ffn, backend = block.norm2, block.ffn, block.backend
    if not is_standard(ffn, FieldFeedForward):
        return ordinary.feed_forward_branch(block, x)
    linears = ordinary.linears_around_gelu(ffn.layers, GroupLinear, FieldDropout)
    if linears and not block.training and _can_run(backend, x, norm, *linears):
        return _run(x, norm, *linears, residual=x)
    if linears and linears[0].runs_dense and is_standard(norm, FieldNorm) and norm.joint:
        tensors = (*linears[0].dense(), *linears[1].dense(), *norm.per_channel())
        if can_fuse(backend, x, *tensors):
            return native.feed_forward(x, *tensors, ordinary.branch_scale(block, x), norm.eps)
    return ordinary.feed_forward_branch(block, x)


def _can_run(backend: str, x: Tensor, norm: Any, *linears: Any) -> bool:
    """Whether the Fourier kernel can stand in. It has no backward pass, and cannot be recorded."""
    if torch.is_grad_enabled() or is_tracing() or x.numel() == 0:
        return False
    if not (norm is None or is_standard(norm, FieldNorm)):
        return False
    if not all(is_standard(e, GroupLinear) and e.mixes and e.form != "dense" for e in linears):
        return False
    modules = linears if norm is None else (norm, *linears)
    return can_fuse(backend, x, *(t for e in modules for t in (e.weight, e.bias)))


def _run(
    x: Tensor,
    norm: Any,
    *linears: Any,
    residual: Tensor | None = None,
    leaving: Frames | None = None,
    entering: Frames | None = None,
) -> Tensor:
    """``residual + linears(norm(x))``, with a GELU between two layers.

    ``x`` is the joined batches of ``leaving``, and the result those of ``entering``, if given.
    """
    return fourier.fourier_layers(
        x.contiguous(),
        linears[0].transform.value,
        linears[0].entries,
        [fourier.Layer(each.spectral_matrices(), each.bias) for each in linears],
        None if norm is None else fourier.Norm(norm.weight, norm.bias, norm.eps, norm.joint),
        None if residual is None else residual.contiguous(),
        _places(leaving),
        _places(entering),
    )


def _places(frames: Frames | None) -> list[fourier.Place] | None:
    if frames is None:
        return None
    order = [g for batch in frames.batches for g in batch]
    return [
        fourier.Place(order.index(g), 1 in axes, 2 in axes) for g, axes in enumerate(frames.flips)
    ]
