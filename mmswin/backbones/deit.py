"""DeiT (Touvron et al. 2021, arXiv 2012.12877) with a pyramid: the Swin paper's ViT baseline."""

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.base import InitCfg
from mmswin.backbones.deit_layers import GlobalAttention, make_resampler
from mmswin.backbones.deit_weights import CheckedViTLoading
from mmswin.checkpoint.vit import ViTTarget
from mmswin.errors import ArgumentError, UnknownArgumentError, did_you_mean, require_choice
from mmswin.layers import FeedForward, PatchEmbed, PreNormBlock, resize_position_embedding
from mmswin.registry import MODELS

ARCHITECTURES = {
    "tiny": {"embed_dims": 192, "num_layers": 12, "num_heads": 3},
    "small": {"embed_dims": 384, "num_layers": 12, "num_heads": 6},
    "base": {"embed_dims": 768, "num_layers": 12, "num_heads": 12},
}
_STAGES = 4


@MODELS.register_module()
class DeiT(CheckedViTLoading):
    """A plain ViT that gives four maps, at strides 4, 8, 16 and 32, each ``embed_dims`` wide.

    A stage is a quarter of the blocks. Its output is normalised and then deconvolved twice,
    deconvolved once, left alone or pooled.

    Args:
        arch: ``'tiny'``, ``'small'`` or ``'base'``, instead of explicit sizes.
        embed_dims: Channels of every token. DeiT-S's 384 by default.
        num_layers: Blocks. DeiT-S's 12 by default.
        num_heads: Heads. By default one for each 64 channels, as in every DeiT.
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
        _reject_unknown(list(unknown))
        super().__init__(init_cfg=init_cfg)
        self.embed_dims, self.num_layers, self.num_heads = _sizes(
            arch, embed_dims=embed_dims, num_layers=num_layers, num_heads=num_heads
        )
        self.in_channels = arguments.integer("in_channels", in_channels)
        self.patch_size = arguments.integer("patch_size", patch_size)
        self.mlp_ratio = arguments.positive("mlp_ratio", mlp_ratio)
        self.distilled = arguments.flag("distilled", distilled)
        self.out_indices, _ = arguments.outputs(out_indices, None, _STAGES)
        self.drop_rate = arguments.rate("drop_rate", drop_rate)
        self.attn_drop_rate = arguments.rate("attn_drop_rate", attn_drop_rate)
        self.drop_path_rate = arguments.rate("drop_path_rate", drop_path_rate)
        self.with_cp = arguments.flag("with_cp", with_cp)
        self.frozen_stages = arguments.integer("frozen_stages", frozen_stages, minimum=-1)
        if self.frozen_stages > _STAGES:
            raise ArgumentError(f"frozen_stages={frozen_stages}, but there are {_STAGES} stages.")
        if self.patch_size % 4:
            raise ArgumentError(f"patch_size must be a multiple of 4; got {patch_size}.")
        rows, columns = arguments.pair("pretrain_img_size", pretrain_img_size)
        self.position_grid = (rows // self.patch_size, columns // self.patch_size)
        if 0 in self.position_grid:
            raise ArgumentError(f"pretrain_img_size={pretrain_img_size} is below one patch.")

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
        if x.ndim != 4 or x.shape[1] != self.in_channels or x.shape[2] == 0 or x.shape[3] == 0:
            raise ArgumentError(
                f"DeiT takes [batch, {self.in_channels}, height, width] images of at least 1x1 "
                f"pixels; got {list(x.shape)}. in_channels sets the channel count."
            )
        patches = self.patch_embed(x)
        grid = (patches.shape[1], patches.shape[2])
        patches = patches + resize_position_embedding(
            self.absolute_pos_embed, self.position_grid, grid
        )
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

    def train(self, mode: bool = True) -> "DeiT":
        super().train(mode)
        self._freeze_stages()
        return self

    def no_weight_decay(self) -> set[str]:
        """The parameters that the recipes exempt from decay: norms, positions and class tokens."""
        return {
            name
            for name, _ in self.named_parameters()
            for part in name.split(".")
            if part.startswith("norm") or part in ("absolute_pos_embed", "cls_token")
        }

    def reset_parameters(self) -> None:
        """Initialise as the authors do for training from scratch."""
        self._has_loaded = False
        for parameter in self.parameters(recurse=False):
            nn.init.trunc_normal_(parameter, std=0.02)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)
            elif module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def _load_target(self) -> ViTTarget:
        return ViTTarget(self.state_dict(), self.num_layers, self.num_heads, self.position_grid)

    def _blocks_in(self, stages: int) -> int:
        return math.ceil(self.num_layers * stages / _STAGES)

    def _build_layers(self) -> None:
        width, patch = self.embed_dims, (self.patch_size,) * 2
        make_norm = partial(nn.LayerNorm, width, eps=1e-6)
        self.patch_embed = PatchEmbed(self.in_channels, width, patch, None)
        # The class tokens include their own positions, which are never resized.
        self.cls_token = nn.Parameter(torch.empty(1, 1 + self.distilled, width))
        self.absolute_pos_embed = nn.Parameter(torch.empty(1, math.prod(self.position_grid), width))
        self.drop_after_pos = nn.Dropout(self.drop_rate)
        # Nothing is built after the last output: DDP fails on parameters without a gradient.
        self.blocks = nn.ModuleList(
            PreNormBlock(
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
            self.add_module(f"resample{stage}", make_resampler(stage, width))

    def _freeze_stages(self) -> None:
        if self.frozen_stages < 0:
            return
        blocks = self.blocks[: self._blocks_in(self.frozen_stages)]
        for module in (self.patch_embed, self.drop_after_pos, *blocks):
            module.eval().requires_grad_(False)
        for parameter in self.parameters(recurse=False):
            parameter.requires_grad_(False)


def _reject_unknown(names: list[str]) -> None:
    if names:
        known = inspect.signature(DeiT).parameters.keys() - {"unknown"}
        raise UnknownArgumentError(
            f"DeiT does not take {', '.join(map(repr, names))}."
            + "".join(did_you_mean(name, known) for name in names)
            + " If that is left from another backbone, add _delete_=True to the backbone's dict."
        )


def _sizes(arch: str | None, **given: Any) -> tuple[int, int, int]:
    """The width, depth and heads that ``arch`` or the explicit arguments give."""
    if arch is not None:
        require_choice("arch", arch, ARCHITECTURES)
    named = ARCHITECTURES[arch or "small"]
    explicit = {name: arguments.integer(name, v) for name, v in given.items() if v is not None}
    for name, value in explicit.items():
        # Letting either side win would silently build the wrong model from an inherited value.
        if arch is not None and value != named[name]:
            raise ArgumentError(
                f"arch={arch!r} means {name}={named[name]}, but {name}={value} is given too. "
                "Give either arch or explicit sizes; set an inherited one to None."
            )
    width, depth, _ = (named | explicit).values()
    heads = explicit.get("num_heads", max(width // 64, 1))
    if width % heads:
        raise ArgumentError(f"num_heads={heads} does not divide embed_dims={width}. Change one.")
    return width, depth, heads
