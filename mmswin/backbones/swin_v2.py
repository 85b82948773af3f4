"""Swin Transformer V2 (Liu et al. 2022, arXiv 2111.09883): what it changes in ``swin.py``."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.swin import Block, PatchMerging, SwinTransformer
from mmswin.errors import ArgumentError
from mmswin.ops import WindowGeometry, window_attention
from mmswin.ops.fusion import apply_cosine, fuse, project_padding
from mmswin.ops.patches import join_neighbours
from mmswin.ops.precision import at_least_float32
from mmswin.ops.tracing import cached_constant
from mmswin.registry import MODELS


class CosineWindowAttention(nn.Module):
    """Scores are cosine similarities at a learned scale, plus a bias from a small network."""

    MAX_LOGIT_SCALE = math.log(100)
    BIAS_RANGE = 16

    def __init__(
        self,
        channels: int,
        num_heads: int,
        geometry: WindowGeometry,
        *,
        pretrained_window: int = 0,
        qkv_bias: bool = True,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
        small_map: str = "shift",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.num_heads, self.geometry = num_heads, geometry
        self.small_map, self.backend = small_map, backend
        self.pretrained_window, self.attn_drop_rate = pretrained_window, attn_drop_rate
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(proj_drop_rate)
        self.logit_scale = nn.Parameter(torch.empty(num_heads, 1, 1))
        self.q_bias = nn.Parameter(torch.empty(channels)) if qkv_bias else None
        self.v_bias = nn.Parameter(torch.empty(channels)) if qkv_bias else None
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(inplace=True), nn.Linear(512, num_heads, bias=False)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit_scale, math.log(10))
        for bias in (self.q_bias, self.v_bias):
            if bias is not None:
                nn.init.zeros_(bias)

    def forward(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        padding = project_padding(self.qkv, x)
        qkv, padding = self.add_bias(self.qkv(x), padding)
        x = self.attend(qkv, padding, self.bias_table(x.shape[1], x.shape[2]))
        return self.proj_drop(self.proj(x))

    def qkv_bias(self) -> Tensor | None:
        """Keys have no bias."""
        if self.q_bias is None or self.v_bias is None:
            return None
        return torch.cat([self.q_bias, torch.zeros_like(self.q_bias), self.v_bias])

    def add_bias(self, qkv: Tensor, padding: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if (bias := self.qkv_bias()) is None:
            return qkv, padding
        return qkv + bias.to(qkv.dtype), bias if padding is None else padding + bias

    def bias_table(self, height: int, width: int) -> Tensor:
        """The continuous position bias on a map of this size, where the window may have shrunk."""
        learned_on = (self.pretrained_window,) * 2
        if not self.pretrained_window:
            learned_on = self.geometry.for_any_map(height, width, self.small_map).window
        like = self.logit_scale
        offsets = log_spaced_offsets(like, self.geometry.window, learned_on, like.dtype)
        return self.BIAS_RANGE * torch.sigmoid(at_least_float32(self.cpb_mlp(offsets)))

    def normalise(self, qkv: Tensor) -> Tensor:
        """Give queries and keys the lengths that make their products the scaled cosines."""
        scale = at_least_float32(self.logit_scale).clamp(max=self.MAX_LOGIT_SCALE).exp()
        return apply_cosine(qkv, scale.flatten(), self.backend)

    def attend(self, qkv: Tensor, padding: Tensor | None, bias_table: Tensor) -> Tensor:
        return window_attention(
            self.normalise(qkv),
            bias_table,
            self.geometry,
            pad_value=None if padding is None else self.normalise(padding),
            scale=1.0,
            dropout_p=self.attn_drop_rate if self.training else 0.0,
            small_map=self.small_map,
            backend=self.backend,
        )

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}, window={self.geometry.window}, shift={self.geometry.shift}"


@cached_constant
def log_spaced_offsets(
    device: torch.device, window: tuple[int, int], learned_on: tuple[int, int], dtype: torch.dtype
) -> Tensor:
    """``[(2 rows - 1)(2 columns - 1), 2]``: every offset in a window, on a logarithmic scale.

    The largest offset of the window ``learned_on``, which may be symbolic, maps to 8 before the
    logarithm. So a larger window extrapolates the bias that was learned.
    """
    exact = torch.promote_types(dtype, torch.float32)
    axes = []
    for size, learned in zip(window, learned_on, strict=True):
        steps = torch.arange(1 - size, size, device=device, dtype=exact)
        largest = (torch.zeros_like(steps) + (learned - 1)).clamp(min=1)
        axes.append(steps * (8 / largest))
    offsets = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).flatten(0, 1)
    return (offsets.sign() * offsets.abs().log1p() / math.log(8)).to(dtype)


class PostNormBlock(Block):
    """Each branch normalises its output."""

    def branches(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        x = self.add(x, self.norm1(self.attn(x)))
        return self.add(x, self.norm2(self.ffn(x)))


class PostNormMerging(PatchMerging):
    """The norm follows the projection."""

    def forward(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        return self.norm(self.reduction(join_neighbours(x, self.stride)))


@MODELS.register_module()
class SwinTransformerV2(SwinTransformer):
    """Swin V2: post-norm blocks, cosine attention and a continuous position bias.

    It takes the arguments of ``SwinTransformer`` by keyword, except ``qk_scale`` and the ablations.

    Args:
        pretrained_window_sizes: The window that the weights were first trained with, for all
            stages or for each. Offsets keep the scale they had there. 0 stands for the window
            in use. So does None, but then a checkpoint that does not show it is refused.
    """

    version = 2
    block_type = PostNormBlock

    def __init__(
        self,
        *,
        pretrained_window_sizes: int | Sequence[int] | None = None,
        pretrain_img_size: int | Sequence[int] = 256,
        window_size: int | Sequence[int] = 8,
        **swin: Any,
    ) -> None:
        arguments.reject_ablations(type(self), swin)
        if swin.get("qk_scale") is not None:
            raise ArgumentError("Swin V2 learns its attention scale. Remove qk_scale.")
        self.states_pretrained_window = pretrained_window_sizes is not None
        self._pretrained_window_sizes = pretrained_window_sizes
        super().__init__(pretrain_img_size=pretrain_img_size, window_size=window_size, **swin)

    @property
    def pretrained_window_sizes(self) -> tuple[int, ...]:
        given = self._pretrained_window_sizes if self.states_pretrained_window else 0
        return arguments.per_stage("pretrained_window_sizes", given, len(self.depths), minimum=0)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # Every block starts as the identity.
        for block in self.modules():
            if isinstance(block, PostNormBlock):
                for parameter in (*block.norm1.parameters(), *block.norm2.parameters()):
                    nn.init.zeros_(parameter)

    def _make_attention(self, stage: int, geometry: WindowGeometry) -> nn.Module:
        return CosineWindowAttention(
            self.num_features[stage],
            self.num_heads[stage],
            geometry,
            pretrained_window=self.pretrained_window_sizes[stage],
            qkv_bias=self.qkv_bias,
            attn_drop_rate=self.attn_drop_rate,
            proj_drop_rate=self.drop_rate,
            small_map=self.small_map,
            backend=self.attn_backend,
        )

    def _make_merging(self, stage: int) -> nn.Module:
        channels = self.num_features[stage]
        norm = self._make_patch_norm(2 * channels)
        return PostNormMerging(channels, norm, self.merge_strides[stage], self.attn_backend)
