"""DeiT (Touvron et al. 2021, arXiv 2012.12877) with a pyramid: the Swin paper's ViT baseline."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.base import Backbone
from mmswin.backbones.swin import Block, FeedForward, PatchEmbed
from mmswin.backbones.weights import InitCfg, ViTLoader
from mmswin.errors import ArgumentError, require_choice
from mmswin.ops.patches import resize_positions
from mmswin.registry import MODELS

ARCHITECTURES = {
    "tiny": {"embed_dims": 192, "num_layers": 12, "num_heads": 3},
    "small": {"embed_dims": 384, "num_layers": 12, "num_heads": 6},
    "base": {"embed_dims": 768, "num_layers": 12, "num_heads": 12},
}
_STAGES = 4


class GlobalAttention(nn.Module):
    """Every token of ``[B, 1, L, C]`` attends to all of them."""

    def __init__(self, channels: int, num_heads: int, attn_drop: float, proj_drop: float) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.attn_drop_rate = attn_drop
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(proj_drop)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(x[:, 0]).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.attn_drop_rate if self.training else 0.0
        query, key, value = heads.unbind()
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return self.proj_drop(self.proj(mixed.transpose(1, 2).flatten(2)))[:, None]

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}"


class Deconvolution(nn.ConvTranspose2d):
    """Doubles a map's size, channel by channel. It starts as bilinear interpolation."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 4, stride=2, padding=1, groups=channels, bias=False)

    def reset_parameters(self) -> None:
        with torch.no_grad():
            taps = self.weight.new_tensor([0.25, 0.75, 0.75, 0.25])
            self.weight.copy_(taps[:, None] * taps)


def _make_resampler(level: int, channels: int) -> nn.Sequential:
    """From the patches' grid to one of the pyramid's four levels, of which it is the third."""
    if level == 3:
        return nn.Sequential(nn.MaxPool2d(2, ceil_mode=True))
    return nn.Sequential(*(Deconvolution(channels) for _ in range(2 - level)))


@MODELS.register_module()
class DeiT(Backbone):
    """A plain ViT that gives four maps, at strides 4, 8, 16 and 32, each ``embed_dims`` wide.

    A stage is a quarter of the blocks. Its output is normalised and then deconvolved twice,
    deconvolved once, left alone or pooled.

    Args:
        arch: ``'tiny'``, ``'small'`` or ``'base'``, instead of explicit sizes.
        embed_dims: Channels of every token. DeiT-S's 384 by default.
        num_layers: Blocks. DeiT-S's 12 by default.
        num_heads: Heads. By default one for each 64 channels, as in every DeiT. A checkpoint
            that shows them in neither its config nor its name needs them stated.
        pretrain_img_size: The image size that positions are stored for. They are resized to each
            input.
        in_channels: Channels of the input image.
        patch_size: Pixels per token, and the stride of the third map. A multiple of 4.
        mlp_ratio: Hidden width of the feed-forward network, over ``embed_dims``.
        distilled: Add the distillation token, which distilled checkpoints need.
        out_indices: The stages to return; all by default. Later ones are not built.
        drop_rate: Dropout after the embedding and after the blocks' linear layers.
        attn_drop_rate: Dropout on the attention weights.
        drop_path_rate: Stochastic depth of the last block; it grows linearly from 0.
        with_cp: Recompute each block in the backward pass, to save memory.
        frozen_stages: -1 freezes nothing, 0 the embedding, n the blocks of the first n stages as
            well. The pyramid always learns.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, for ``init_weights`` to load.
    """

    loader = ViTLoader

    def __init__(
        self,
        arch: str | None = None,
        *,
        embed_dims: int | None = None,
        num_layers: int | None = None,
        num_heads: int | None = None,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        patch_size: int = 16,
        mlp_ratio: float = 4,
        distilled: bool = False,
        out_indices: int | Sequence[int] | None = None,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        with_cp: bool = False,
        frozen_stages: int = -1,
        init_cfg: InitCfg | None = None,
        **unknown: Any,
    ) -> None:
        arguments.reject_leftovers(DeiT, unknown)
        super().__init__(init_cfg=init_cfg)
        self.embed_dims, self.num_layers, self.num_heads = _sizes(
            arch, embed_dims=embed_dims, num_layers=num_layers, num_heads=num_heads
        )
        self.states_heads = num_heads is not None
        self.in_channels = arguments.integer("in_channels", in_channels)
        self.patch_size = arguments.integer("patch_size", patch_size)
        self.mlp_ratio = arguments.positive("mlp_ratio", mlp_ratio)
        self.distilled = arguments.flag("distilled", distilled)
        self.out_indices, _ = arguments.outputs(out_indices, None, _STAGES)
        self.drop_rate = arguments.rate("drop_rate", drop_rate)
        self.attn_drop_rate = arguments.rate("attn_drop_rate", attn_drop_rate)
        self.drop_path_rate = arguments.rate("drop_path_rate", drop_path_rate)
        self.with_cp = arguments.flag("with_cp", with_cp)
        self.frozen_stages = arguments.frozen_stages(frozen_stages, _STAGES)
        if self.patch_size % 4:
            raise ArgumentError(f"patch_size must be a multiple of 4; got {patch_size}.")
        self.position_grid = arguments.grid(pretrain_img_size, (self.patch_size,) * 2, True)

        self._build_layers()
        self.reset_parameters()
        self._freeze_stages()

    @property
    def out_channels(self) -> tuple[int, ...]:
        """The channels of each output, for a neck's ``in_channels``."""
        return (self.embed_dims,) * len(self.out_indices)

    @property
    def out_strides(self) -> tuple[int, ...]:
        """Input pixels per cell of each output."""
        return tuple(self.patch_size // 4 << stage for stage in self.out_indices)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """``[B, C, H, W]`` of any size to one map per entry of ``out_indices``, finest first."""
        self._check_input(x)
        patches = self.patch_embed(x)
        grid = (patches.shape[1], patches.shape[2])
        patches = patches + resize_positions(self.absolute_pos_embed, self.position_grid, grid)
        tokens = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), patches.flatten(1, 2)], 1)
        tokens = self.drop_after_pos(tokens)[:, None]  # Swin's blocks take it as a map of one row

        outputs, done = [], 0
        for stage, stride in zip(self.out_indices, self.out_strides, strict=True):
            for block in self.blocks[done : (done := self._blocks_in(stage + 1))]:
                tokens = block(tokens)
            patches = getattr(self, f"norm{stage}")(tokens[:, 0, self.cls_token.shape[1] :])
            level = getattr(self, f"resample{stage}")(patches.transpose(1, 2).unflatten(2, grid))
            # Without the cells that lie wholly in the last patches' padding, as a Swin's maps are.
            rows, columns = ((size + stride - 1) // stride for size in x.shape[2:])
            outputs.append(level[:, :, :rows, :columns].contiguous())
        return tuple(outputs)

    def reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            nn.init.trunc_normal_(parameter, std=0.02)
        super().reset_parameters()

    def _blocks_in(self, stages: int) -> int:
        return math.ceil(self.num_layers * stages / _STAGES)

    def _build_layers(self) -> None:
        width, patch = self.embed_dims, (self.patch_size,) * 2
        make_norm = partial(nn.LayerNorm, width, eps=1e-6)
        self.patch_embed = PatchEmbed(self.in_channels, width, patch, nn.Identity())
        # The class tokens include their own positions, which are never resized.
        self.cls_token = nn.Parameter(torch.empty(1, 1 + self.distilled, width))
        self.absolute_pos_embed = nn.Parameter(torch.empty(1, math.prod(self.position_grid), width))
        self.drop_after_pos = nn.Dropout(self.drop_rate)
        # Nothing is built after the last output: DDP fails on parameters without a gradient.
        self.blocks = nn.ModuleList(
            Block(
                GlobalAttention(width, self.num_heads, self.attn_drop_rate, self.drop_rate),
                FeedForward(width, int(self.mlp_ratio * width), nn.GELU(), self.drop_rate),
                make_norm,
                drop_path_rate=self.drop_path_rate * index / max(self.num_layers - 1, 1),
                with_cp=self.with_cp,
            )
            for index in range(self._blocks_in(self.out_indices[-1] + 1))
        )
        for stage in self.out_indices:
            self.add_module(f"norm{stage}", make_norm())
            self.add_module(f"resample{stage}", _make_resampler(stage, width))

    def _frozen_modules(self) -> list[nn.Module]:
        blocks = self.blocks[: self._blocks_in(self.frozen_stages)]
        return [self.patch_embed, self.drop_after_pos, *blocks]


def _sizes(arch: str | None, **given: Any) -> tuple[int, int, int]:
    """The width, depth and heads that ``arch`` or the explicit arguments give."""
    if arch is not None:
        require_choice("arch", arch, ARCHITECTURES)
    named = ARCHITECTURES[arch or "small"]
    explicit = {name: arguments.integer(name, v) for name, v in given.items() if v is not None}
    if arch is not None:
        arguments.require_arch_agrees(arch, named, explicit)
    width, depth, _ = (named | explicit).values()
    heads = explicit.get("num_heads", max(width // 64, 1))
    if width % heads:
        raise ArgumentError(f"num_heads={heads} does not divide embed_dims={width}. Change one.")
    return width, depth, heads
