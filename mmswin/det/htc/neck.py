"""HTC++'s global self-attention layer. It is part of the neck, so that any backbone can have it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mmdet.models.necks import FPN
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.deit import GlobalAttention
from mmswin.backbones.swin import Block, FeedForward
from mmswin.errors import ArgumentError
from mmswin.registry import MODELS


@MODELS.register_module()
class GlobalAttentionFPN(FPN):
    """An FPN whose coarsest input first passes through one transformer block, without windows.

    Args:
        in_channels: The channels of the backbone's outputs.
        embed_dims: The block's width. By default the last input's; otherwise that is projected.
        head_dims: The channels of each head.
        **fpn: The other arguments of mmdet's ``FPN``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        *,
        embed_dims: int | None = None,
        head_dims: int = 32,
        **fpn: Any,
    ) -> None:
        *finer, last = in_channels
        width = last if embed_dims is None else arguments.integer("embed_dims", embed_dims)
        if width % arguments.integer("head_dims", head_dims):
            raise ArgumentError(
                f"The neck's global attention has {width} channels, which head_dims={head_dims} "
                "does not divide. Change the neck's head_dims or embed_dims."
            )
        super().__init__([*finer, width], **fpn)
        self.in_channels = list(in_channels)
        self.projection = nn.Identity() if width == last else nn.Linear(last, width)
        self.global_block = Block(
            GlobalAttention(width, width // head_dims, attn_drop=0.0, proj_drop=0.0),
            FeedForward(width, 4 * width, nn.GELU()),
            partial(nn.LayerNorm, width),
        )
        for module in self.modules():
            if isinstance(module, nn.Linear):  # as in a Swin's blocks
                nn.init.trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        *finer, last = inputs
        tokens = self.projection(last.flatten(2).transpose(1, 2).contiguous())
        tokens = self.global_block(tokens[:, None])[:, 0]  # the block takes a map of one row
        attended = tokens.transpose(1, 2).unflatten(2, last.shape[2:])
        # Convolutions would pass a channels-last layout on, which compiled RoIAlign misreads.
        return super().forward([*finer, attended.contiguous()])
