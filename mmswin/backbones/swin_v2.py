"""Swin Transformer V2 (Liu et al. 2022, arXiv 2111.09883)."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from mmswin.backbones import arguments
from mmswin.backbones.base import SwinBackbone
from mmswin.checkpoint.adapt import Target
from mmswin.errors import ArgumentError
from mmswin.layers import CosineWindowAttention, PostNormBlock, Windowing
from mmswin.registry import MODELS


@MODELS.register_module()
class SwinTransformerV2(SwinBackbone):
    """Swin V2: post-norm blocks, cosine attention and a continuous position bias.

    It takes the arguments of ``SwinTransformer``, by keyword, except ``qk_scale``.

    Args:
        pretrained_window_sizes: The window that the weights were first trained with, for all
            stages or for each. Offsets keep the scale they had there. 0 stands for the window
            in use.
    """

    version = 2

    def __init__(
        self,
        *,
        pretrained_window_sizes: int | Sequence[int] = 0,
        pretrain_img_size: int | Sequence[int] = 256,
        window_size: int | Sequence[int] = 8,
        **shared: Any,
    ) -> None:
        if shared.get("qk_scale") is not None:
            raise ArgumentError("Swin V2 learns its attention scale. Remove qk_scale.")
        self._pretrained_window_sizes = pretrained_window_sizes
        super().__init__(pretrain_img_size=pretrain_img_size, window_size=window_size, **shared)

    @property
    def pretrained_window_sizes(self) -> tuple[int, ...]:
        given = self._pretrained_window_sizes
        return arguments.per_stage("pretrained_window_sizes", given, len(self.depths), minimum=0)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # Every block starts as the identity.
        for block in self.modules():
            if isinstance(block, PostNormBlock):
                for parameter in (*block.norm1.parameters(), *block.norm2.parameters()):
                    nn.init.zeros_(parameter)

    def _load_target(self) -> Target:
        pairs = zip(self.pretrained_window_sizes, self.window_sizes, strict=True)
        scales = tuple(pretrained or window for pretrained, window in pairs)
        return super()._load_target()._replace(offset_scales=scales)

    def _make_attention(self, stage: int, windowing: Windowing) -> nn.Module:
        return CosineWindowAttention(
            self.num_features[stage],
            self.num_heads[stage],
            windowing,
            qkv_bias=self.qkv_bias,
            pretrained_window=self.pretrained_window_sizes[stage],
            attn_drop_rate=self.attn_drop_rate,
            proj_drop_rate=self.drop_rate,
        )
