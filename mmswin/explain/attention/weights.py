"""One token's attention weights, recomputed beside a forward pass that never forms them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmswin.backbones.ablations import AblatedAttention, PaddedAttention
from mmswin.backbones.swin import (
    Block,
    PatchEmbed,
    PatchMerging,
    Stage,
    SwinTransformer,
    WindowAttention,
)
from mmswin.backbones.swin_v2 import CosineWindowAttention, PostNormBlock, PostNormMerging
from mmswin.errors import ConfigError
from mmswin.ops.fusion import project_padding
from mmswin.ops.geometry import SHIFT_MASK, Axis, crop_bias_table, window_bias

# The layers whose windows are those of the cyclic shift. A subclass's need not be.
_WINDOW_LAYERS = (WindowAttention, CosineWindowAttention, AblatedAttention, PaddedAttention)


class Attended(NamedTuple):
    """What one token attends to in one block. Pairs are (down, across), and counted in tokens."""

    stage: int
    block: int
    stride: tuple[int, int]  # pixels of the input per token
    axes: tuple[Axis, Axis]
    token: tuple[int, int]
    places: tuple[Tensor, Tensor]  # the window's rows and columns; padding lies past the map
    weights: Tensor  # [heads, rows, columns]; each head's add up to 1


def require_ordinary_swin(backbone: nn.Module) -> None:
    """Refuse a backbone whose tokens or windows may lie elsewhere than this module assumes."""
    if isinstance(backbone, SwinTransformer) and _has_ordinary_parts(backbone):
        return
    if isinstance(backbone, SwinTransformer) and not backbone.ablation.shifts:
        raise ConfigError(
            "Attention is drawn on a grid of windows, and a backbone with "
            f"attn_method={backbone.ablation.attn_method!r} has none."
        )
    name = type(backbone).__name__
    is_built_in = name == "SwinTransformer" and not isinstance(backbone, SwinTransformer)
    raise ConfigError(
        "Attention can be drawn for mmswin.SwinTransformer and mmswin.SwinTransformerV2 with "
        f"their ordinary blocks, and this model's backbone is {type(backbone).__module__}.{name}."
        + is_built_in
        * " For mmdet's or mmseg's, add --cfg-options model.backbone.type=mmswin.SwinTransformer."
    )


def attention_at(backbone: SwinTransformer, image: Tensor, y: float, x: float) -> list[Attended]:
    """Run the backbone on ``[C, H, W]``, and follow the token over this point in every block."""
    found: list[Attended] = []
    stages: Any = backbone.stages

    def note(stage: int, block: int, stride: tuple[int, int], layer: Any, inputs: Any) -> None:
        token = int(y // stride[0]), int(x // stride[1])
        axes, places, weights = _attend(layer, inputs[0], token)
        found.append(Attended(stage, block, stride, axes, token, places, weights))

    with ExitStack() as hooks, torch.no_grad():
        stride = backbone.patch_size
        for stage_index, stage in enumerate(stages):
            for block_index, block in enumerate(stage.blocks):
                hook = partial(note, stage_index, block_index, stride)
                hooks.enter_context(block.attn.w_msa.register_forward_pre_hook(hook))
            if merging := stage.downsample:
                stride = stride[0] * merging.stride, stride[1] * merging.stride
        backbone(image[None])
    return found


def _attend(
    layer: Any, x: Tensor, token: Sequence[int]
) -> tuple[tuple[Axis, Axis], tuple[Tensor, Tensor], Tensor]:
    _, height, width, _ = x.shape
    geometry = layer.geometry.for_map(height, width, layer.small_map)
    axes = geometry.axes(height, width)
    (rows, row, rows_apart), (columns, column, columns_apart) = (
        _window_around(axis, position) for axis, position in zip(axes, token, strict=True)
    )
    qkv, padded, table, scale = _operands(layer, x)
    window = qkv[0, rows.clamp(max=height - 1)[:, None], columns.clamp(max=width - 1)].cpu()
    is_padding = (rows >= height)[:, None] | (columns >= width)
    window[is_padding] = 0 if padded is None else padded.cpu()

    queries, keys, _ = window.unflatten(-1, (3, layer.num_heads, -1)).unbind(2)
    scores = scale * torch.einsum("hd,rchd->hrc", queries[row, column], keys)
    table = crop_bias_table(table, layer.geometry.window, geometry.window)
    bias = window_bias(table, geometry.window).cpu()
    scores += bias[:, row * len(columns) + column].view_as(scores)
    scores += SHIFT_MASK * (rows_apart[:, None] | columns_apart)
    return axes, (rows, columns), scores.flatten(1).softmax(1).view_as(scores)


def _operands(layer: Any, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor, float]:
    """What the layer hands to ``window_attention``: qkv, its padding, the bias table, the scale."""
    if isinstance(layer, AblatedAttention):
        return *layer.project(x), layer.bias_table(), layer.scale
    padding, qkv = project_padding(layer.qkv, x), layer.qkv(x)
    if isinstance(layer, WindowAttention):
        return qkv, padding, layer.relative_position_bias_table, layer.scale
    qkv, padding = layer.add_bias(qkv, padding)
    padding = None if padding is None else layer.normalise(padding)
    return layer.normalise(qkv), padding, layer.bias_table(*x.shape[1:3]), 1.0


def _window_around(axis: Axis, position: int) -> tuple[Tensor, int, Tensor]:
    """The positions in a position's window, its own index there, and which the shift masks."""
    slot = axis.slot(torch.tensor(position))
    slots = slot // axis.window * axis.window + torch.arange(axis.window)
    return axis.source(slots), int(slot % axis.window), axis.wrapped(slots) != axis.wrapped(slot)


def _has_ordinary_parts(backbone: SwinTransformer) -> bool:
    if type(backbone).forward is not SwinTransformer.forward:
        return False
    stages: Any = backbone.stages
    return type(backbone.patch_embed) is PatchEmbed and all(
        type(stage) is Stage
        and type(stage.downsample) in (PatchMerging, PostNormMerging, type(None))
        and all(
            type(block) in (Block, PostNormBlock)
            and type(block.get_submodule("attn.w_msa")) in _WINDOW_LAYERS
            for block in stage.blocks
        )
        for stage in stages
    )
