"""Swin's layers on the native CPU operators: the forms that ``fuse`` runs.

Each form makes one operator of as much as it can. A part that a user has hooked, patched or
replaced is called as usual.
"""

from typing import Any

from torch import Tensor, nn

from mmswin.backbones.swin import Block, FeedForward, PatchEmbed, PatchMerging, WindowAttention
from mmswin.backbones.swin_v2 import CosineWindowAttention, PostNormBlock, PostNormMerging
from mmswin.ops import native
from mmswin.ops.backends import graph
from mmswin.ops.fusion import (
    apply_linear,
    apply_norm,
    apply_patch_convolution,
    can_fuse,
    fused_form,
    is_idle_dropout,
    is_standard_norm,
    project_padding,
)
from mmswin.ops.geometry import crop_bias_table
from mmswin.ops.overrides import ATTENTION_FUNCTIONS, Kind, interception, is_standard, watch
from mmswin.ops.patches import join_neighbours

watch(FeedForward)
watch(WindowAttention, "attend")


@fused_form(PatchEmbed)
def embed(layer: PatchEmbed, image: Tensor) -> Tensor:
    x = apply_patch_convolution(layer.projection, image, layer.patch_size, layer.backend)
    return apply_norm(layer.norm, x, layer.backend).contiguous()


@fused_form(PatchMerging)
def merge(layer: PatchMerging, x: Tensor) -> Tensor:
    return _reduce(layer, x, None if is_standard(layer.norm, nn.Identity) else layer.norm)


@fused_form(PostNormMerging)
def merge_v2(layer: PostNormMerging, x: Tensor) -> Tensor:
    return apply_norm(layer.norm, _reduce(layer, x, None), layer.backend)


def _reduce(layer: PatchMerging, x: Tensor, norm: nn.Module | None) -> Tensor:
    linear, backend = layer.reduction, layer.backend
    if layer.stride == 2 and is_standard(linear, nn.Linear):
        weights = (linear.weight, linear.bias)
        if norm is None and can_fuse(backend, x, *weights):
            return native.project(x, *weights, None, None, 0.0, (2, 2))
        if is_standard_norm(norm) and can_fuse(backend, x, *weights, norm.weight, norm.bias):
            return native.project(x, *weights, norm.weight, norm.bias, norm.eps, (2, 2))
    x = join_neighbours(x, layer.stride)
    return apply_linear(linear, x if norm is None else apply_norm(norm, x, backend), backend)


@fused_form(WindowAttention)
def attend(layer: WindowAttention, x: Tensor) -> Tensor:
    padding = project_padding(layer.qkv, x)
    qkv = apply_linear(layer.qkv, x, layer.backend)
    x = layer.attend(qkv, padding, layer.relative_position_bias_table)
    return layer.proj_drop(apply_linear(layer.proj, x, layer.backend))


@fused_form(CosineWindowAttention)
def attend_v2(layer: CosineWindowAttention, x: Tensor) -> Tensor:
    linear, backend, padding = layer.qkv, layer.backend, layer.qkv_bias()
    is_plain = is_standard(linear, nn.Linear) and linear.bias is None
    if is_plain and can_fuse(backend, x, linear.weight, padding):
        qkv = native.project(x, linear.weight, padding, None, None, 0.0, (1, 1))
    else:
        padding = project_padding(linear, x)
        qkv, padding = layer.add_bias(apply_linear(linear, x, backend), padding)
    x = layer.attend(qkv, padding, layer.bias_table(x.shape[1], x.shape[2]))
    return layer.proj_drop(apply_linear(layer.proj, x, backend))


@fused_form(Block)
def run_block(block: Block, x: Tensor) -> Tensor:
    return feed_forward_branch(block, attention_branch(block, x))


@fused_form(PostNormBlock)
def run_block_v2(block: PostNormBlock, x: Tensor) -> Tensor:
    x = block.add(x, apply_norm(block.norm1, block.attn(x), block.backend))
    return block.add(x, apply_norm(block.norm2, _feed_forward(block, x), block.backend))


def attention_branch(block: Block, x: Tensor) -> Tensor:
    """``block.add(x, block.attn(block.norm1(x)))``."""
    norm, layer = block.norm1, standard_attention(block, WindowAttention)
    if layer is not None and is_standard_norm(norm) and _is_one_operator(layer, x):
        before = (norm.weight, norm.bias, layer.qkv.weight, layer.qkv.bias)
        table, after = layer.relative_position_bias_table, (layer.proj.weight, layer.proj.bias)
        if can_fuse(layer.backend, x, *before, table, *after):
            geometry = layer.geometry.for_map(x.shape[1], x.shape[2], layer.small_map)
            cropped = crop_bias_table(table, layer.geometry.window, geometry.window)
            tensors = (x, *before, cropped, *after, branch_scale(block, x))
            return native.attention_branch(*tensors, norm.eps, *geometry, layer.scale)
    return block.add(x, block.attn(apply_norm(norm, x, block.backend)))


def feed_forward_branch(block: Block, x: Tensor) -> Tensor:
    """``block.add(x, block.ffn(block.norm2(x)))``."""
    norm, weights = block.norm2, _feed_forward_weights(block.ffn)
    if weights is not None and is_standard_norm(norm):
        tensors = (*weights, norm.weight, norm.bias)
        if can_fuse(block.backend, x, *tensors):
            return native.feed_forward(x, *tensors, branch_scale(block, x), norm.eps)
    return block.add(x, _feed_forward(block, apply_norm(norm, x, block.backend)))


def branch_scale(block: Block, x: Tensor) -> Tensor | None:
    """Stochastic depth as a factor for each image."""
    kept, factor = block.draw_kept(x)
    return None if kept is None else kept * factor


def standard_attention(block: Block, kind: type[Kind]) -> Kind | None:
    """The block's attention layer, if calling ``block.attn`` runs one of this class and no more."""
    if not (is_standard(block.attn, nn.Sequential) and len(block.attn) == 1):
        return None
    (layer,) = block.attn
    return layer if is_standard(layer, kind) else None


def linears_around_gelu(
    layers: Any, linear: type[Kind], dropout: type[nn.Dropout]
) -> tuple[Kind, Kind] | None:
    """Both linear layers, if an MLP's ``layers`` do nothing but apply them around a GELU."""
    if not (is_standard(layers, nn.Sequential) and len(layers) == 3):
        return None
    first, down, last_dropout = layers
    if not (is_standard(first, nn.Sequential) and len(first) == 3):
        return None
    up, activation, inner_dropout = first
    if (
        is_standard(up, linear)
        and is_standard(down, linear)
        and is_standard(activation, nn.GELU)
        and activation.approximate == "none"
        and is_idle_dropout(inner_dropout, dropout)
        and is_idle_dropout(last_dropout, dropout)
    ):
        return up, down
    return None


def _is_one_operator(layer: WindowAttention, x: Tensor) -> bool:
    return (
        is_standard(layer.qkv, nn.Linear)
        and is_standard(layer.proj, nn.Linear)
        and layer.proj.weight.shape[0] == layer.proj.weight.shape[1]  # or heads were pruned
        and is_idle_dropout(layer.proj_drop)
        and (layer.attn_drop_rate == 0 or not layer.training)
        and interception(ATTENTION_FUNCTIONS) is None
        and not graph.must_fit(layer.geometry, x, layer.small_map, layer.backend)
    )


def _feed_forward(block: Block, x: Tensor) -> Tensor:
    weights = _feed_forward_weights(block.ffn)
    if weights is not None and can_fuse(block.backend, x, *weights):
        return native.feed_forward(x, *weights, None, None, None, 0.0)
    return block.ffn(x)


def _feed_forward_weights(ffn: object) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    if not is_standard(ffn, FeedForward):
        return None
    if (linears := linears_around_gelu(ffn.layers, nn.Linear, nn.Dropout)) is None:
        return None
    up, down = linears
    return up.weight, up.bias, down.weight, down.bias
