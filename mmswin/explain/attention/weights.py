"""One token's attention weights, recomputed beside a forward pass that never forms them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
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
from mmswin.equivariant.swin import EquivariantSwin
from mmswin.equivariant.swin.centred import CentredAttention
from mmswin.equivariant.swin.fused import FieldBlock
from mmswin.equivariant.swin.oriented import OrientedAttention, OrientedCosineAttention
from mmswin.equivariant.swin.patches import FramedPatchEmbed, FramedPatchMerging
from mmswin.errors import ConfigError
from mmswin.explain.attention.equivariant import centred_weights, oriented_weights
from mmswin.explain.attention.windows import Weighted, ordinary_weights

# By exact type, since a subclass's windows may lie elsewhere.
_WEIGHTS_OF: dict[type, Callable[[Any, Tensor, Sequence[int]], Weighted]] = {
    **dict.fromkeys(
        (WindowAttention, CosineWindowAttention, AblatedAttention, PaddedAttention),
        ordinary_weights,
    ),
    **dict.fromkeys((OrientedAttention, OrientedCosineAttention), oriented_weights),
    CentredAttention: centred_weights,
}
_MERGINGS = (PatchMerging, PostNormMerging, FramedPatchMerging, type(None))


class Attended(NamedTuple):
    """What one token attends to in one block. From ``places`` on, the fields are ``Weighted``'s."""

    stage: int
    block: int
    stride: tuple[int, int]  # pixels of the input per token
    token: tuple[int, int]
    places: tuple[Tensor, Tensor]
    weights: Tensor
    edges: Sequence[np.ndarray]
    is_shifted: bool


def require_known_windows(backbone: nn.Module) -> None:
    """Refuse a backbone whose tokens or windows may lie elsewhere than this module assumes."""
    if isinstance(backbone, SwinTransformer) and _has_known_parts(backbone):
        return
    if isinstance(backbone, SwinTransformer) and not backbone.ablation.shifts:
        raise ConfigError(
            "Attention is drawn on a grid of windows, and a backbone with "
            f"attn_method={backbone.ablation.attn_method!r} has none."
        )
    name = type(backbone).__name__
    is_built_in = name == "SwinTransformer" and not isinstance(backbone, SwinTransformer)
    raise ConfigError(
        "Attention is drawn for mmswin's Swins (V1, V2 and equivariant) with their own blocks, and "
        f"its equivariant ViT. This model's backbone is {type(backbone).__module__}.{name}."
        + is_built_in
        * " For mmdet's or mmseg's, add --cfg-options model.backbone.type=mmswin.SwinTransformer."
    )


def attention_at(backbone: SwinTransformer, image: Tensor, y: float, x: float) -> list[Attended]:
    """Run the backbone on ``[C, H, W]``, and follow the token over this point in every block."""
    found: list[Attended] = []
    stages: Any = backbone.stages

    def note(stage: int, block: int, stride: tuple[int, int], layer: Any, inputs: Any) -> None:
        token = int(y // stride[0]), int(x // stride[1])
        weighted = _WEIGHTS_OF[type(layer)](layer, inputs[0], token)
        found.append(Attended(stage, block, stride, token, *weighted))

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


def _has_known_parts(backbone: SwinTransformer) -> bool:
    if type(backbone).forward not in (SwinTransformer.forward, EquivariantSwin.forward):
        return False
    stages: Any = backbone.stages
    return type(backbone.patch_embed) in (PatchEmbed, FramedPatchEmbed) and all(
        type(stage) is Stage
        and type(stage.downsample) in _MERGINGS
        and all(
            type(block) in (Block, PostNormBlock, FieldBlock)
            and type(block.get_submodule("attn.w_msa")) in _WEIGHTS_OF
            for block in stage.blocks
        )
        for stage in stages
    )
