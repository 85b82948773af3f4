"""Swin Transformer (Liu et al. 2021, arXiv 2103.14030), from the patches to the feature pyramid.

Maps are channels-last, ``[B, H, W, C]``. Attribute names are mmdet's, because they are the
parameter names in users' checkpoints and configs.

``window_attention`` pads, shifts, partitions and masks; ``ops/reference.py`` spells that
out. ``fuse`` gives a layer's result from the native CPU kernels where it can (``fused.py``). The
code after it computes the same, and is the model.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.ablations import Ablation
from mmswin.backbones.base import Backbone
from mmswin.backbones.weights import InitCfg, Loader, SwinLoader
from mmswin.ops import BACKEND_CHOICES, SMALL_MAP_RULES, WindowGeometry, window_attention
from mmswin.ops.fusion import channels_first, checkpoint, fuse, project_padding
from mmswin.ops.patches import join_neighbours, pad_to_patches, resize_positions
from mmswin.registry import MODELS


class PatchEmbed(nn.Module):
    """Project each patch of a ``[B, C, H, W]`` image to one token."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        patch_size: tuple[int, int],
        norm: nn.Module,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.patch_size, self.backend = patch_size, backend
        self.projection = nn.Conv2d(in_channels, channels, patch_size, stride=patch_size)
        self.norm = norm

    def forward(self, image: Tensor) -> Tensor:
        if (fused := fuse(self, image)) is not None:
            return fused
        x = self.projection(pad_to_patches(image, self.patch_size))
        return self.norm(x.permute(0, 2, 3, 1)).contiguous()


class WindowAttention(nn.Module):
    """``softmax(QK^T / sqrt(d) + B) V`` within each window, where B is a relative position bias.

    This is the paper's W-MSA, or its SW-MSA if ``geometry`` has a shift.
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        geometry: WindowGeometry,
        *,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
        small_map: str = "shift",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.num_heads, self.geometry = num_heads, geometry
        self.small_map, self.backend = small_map, backend
        self.scale = qk_scale or (channels // num_heads) ** -0.5
        self.attn_drop_rate = attn_drop_rate
        self.qkv = nn.Linear(channels, 3 * channels, bias=qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(proj_drop_rate)
        # One bias for each head and each offset that two tokens of a window can have.
        rows, columns = geometry.window
        offsets = (2 * rows - 1) * (2 * columns - 1)
        self.relative_position_bias_table = nn.Parameter(torch.empty(offsets, num_heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.trunc_normal_(self.relative_position_bias_table, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        # The authors pad before the projection and do not mask, so padding has keys and values.
        padding = project_padding(self.qkv, x)
        x = self.attend(self.qkv(x), padding, self.relative_position_bias_table)
        return self.proj_drop(self.proj(x))

    def attend(self, qkv: Tensor, padding: Tensor | None, bias_table: Tensor) -> Tensor:
        return window_attention(
            qkv,
            bias_table,
            self.geometry,
            pad_value=padding,
            scale=self.scale,
            dropout_p=self.attn_drop_rate if self.training else 0.0,
            small_map=self.small_map,
            backend=self.backend,
        )

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}, window={self.geometry.window}, shift={self.geometry.shift}"


class FeedForward(nn.Module):
    """The paper's MLP: two linear layers with an activation between them."""

    def __init__(
        self, channels: int, hidden: int, activation: nn.Module, drop_rate: float = 0.0
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Sequential(nn.Linear(channels, hidden), activation, nn.Dropout(drop_rate)),
            nn.Linear(hidden, channels),
            nn.Dropout(drop_rate),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class Block(nn.Module):
    """Attention and an MLP, each on a residual branch that normalises its input."""

    def __init__(
        self,
        attention: nn.Module,
        ffn: nn.Module,
        make_norm: Callable[[], nn.Module],
        *,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.drop_path_rate, self.with_cp, self.backend = drop_path_rate, with_cp, backend
        self.norm1 = make_norm()
        self.attn = nn.Sequential(OrderedDict(w_msa=attention))
        self.norm2 = make_norm()
        self.ffn = ffn

    def forward(self, x: Tensor) -> Tensor:
        return checkpoint(self.branches, x) if self.with_cp else self.branches(x)

    def branches(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        x = self.add(x, self.attn(self.norm1(x)))
        return self.add(x, self.ffn(self.norm2(x)))

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        """``x + branch``, with stochastic depth."""
        kept, factor = self.draw_kept(x)
        if kept is None:
            return x + branch
        return torch.addcmul(x, branch, kept[:, None, None, None], value=factor)

    def draw_kept(self, x: Tensor) -> tuple[Tensor | None, float]:
        """Which images keep a branch, if not all, and the factor that makes up for the others."""
        if not self.training or self.drop_path_rate == 0:
            return None, 1.0
        # Drawn in float32, since half precision would bias the rate.
        kept = torch.rand(x.shape[0], dtype=torch.float32, device=x.device) >= self.drop_path_rate
        return kept.to(x.dtype), 1 / (1 - self.drop_path_rate) if self.drop_path_rate < 1 else 0.0

    def extra_repr(self) -> str:
        return f"drop_path_rate={self.drop_path_rate:.3g}"


class PatchMerging(nn.Module):
    """Halve the resolution: join each 2x2 neighbourhood, and project its 4C channels to 2C."""

    def __init__(
        self, channels: int, norm: nn.Module, stride: int = 2, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.stride, self.backend = stride, backend
        self.norm = norm
        self.reduction = nn.Linear(4 * channels, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        return self.reduction(self.norm(join_neighbours(x, self.stride)))


class Stage(nn.Module):
    """Blocks at one resolution, then the merging that leads to the next stage, if there is one."""

    def __init__(self, blocks: Iterable[nn.Module], downsample: nn.Module | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The stage's own features, and the input of the next stage."""
        for block in self.blocks:
            x = block(x)
        return x, x if self.downsample is None else self.downsample(x)


@MODELS.register_module()
class SwinTransformer(Backbone):
    """Swin Transformer as a feature pyramid: a drop-in for mmdet's and mmseg's class of this name.

    Args:
        pretrain_img_size: The image size that absolute positions are stored for.
        in_channels: Channels of the input image.
        embed_dims: Channels of the first stage; each later stage doubles them. Swin-T's 96 by
            default.
        patch_size: Pixels per token of the first stage.
        window_size: Side of the attention window, for all stages or for each.
        mlp_ratio: Hidden width of the feed-forward network, over the stage's width.
        depths: Blocks in each stage. Swin-T's (2, 2, 6, 2) by default.
        num_heads: Heads in each stage. Swin-T's (3, 6, 12, 24) by default.
        strides: The patch size, then the stride of each merging. (4, 2, 2, 2) by default.
        out_indices: The stages to return; all by default. Negative numbers count from the end.
            Stages after the last one named are not built.
        qkv_bias: Whether queries, keys and values have a bias.
        qk_scale: Factor on the query-key product; ``head channels ** -0.5`` by default.
        patch_norm: Whether patch embedding and merging have a norm.
        drop_rate: Dropout after the embedding and after the blocks' linear layers.
        attn_drop_rate: Dropout on the attention weights.
        drop_path_rate: Stochastic depth of the last block; it grows linearly from 0.
        use_abs_pos_embed: Add learned absolute positions, resized to each input.
        act_cfg: The activation; ``dict(type='GELU')`` by default.
        norm_cfg: The norm; ``dict(type='LN')`` by default.
        with_cp: Recompute each block in the backward pass, to save memory.
        pretrained: A checkpoint for ``init_weights`` to load; short for ``init_cfg``.
        convert_weights: Accepted for mmdet's configs. It is not needed, since a checkpoint's layout
            is recognised from its keys.
        frozen_stages: -1 freezes nothing, 0 the embedding, n the first n stages as well.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, for ``init_weights`` to load.
        arch: ``'tiny'``, ``'small'``, ``'base'`` or ``'large'``, instead of explicit sizes.
        attn_backend: The back end of ``window_attention``.
        shift_size: Shift of every second block, for all stages or for each; half a window by
            default.
        small_map: The rule for a map no larger than the window: ``'shift'`` as in detectors,
            ``'shrink'`` as in the authors' classifier, ``'shrink_axis'`` as in timm, or
            ``'unshift_axis'`` as in torchvision.
        pad_after_shift: Shift and then pad, as timm does.
        norm_indices: The outputs that get a norm; all by default.
        attn_method: For the paper's ablations, in place of ``'cyclic'`` shifting: ``'padded'``
            shifting, ``'sliding'`` windows, ``'performer'`` or ``'global'`` attention.
        use_rel_pos_bias: Whether the scores have a relative position bias; by default, wherever
            there are windows.
        use_query_key: Whether the scores have the query-key product.
        performer_features: The Performer's number of random features; 128 by default.
        **unknown: Any other argument is refused, with a hint at what it was meant to be.
    """

    version: ClassVar[int] = 1
    block_type: ClassVar[type[Block]] = Block
    loader: ClassVar[type[Loader]] = SwinLoader

    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int | None = None,
        patch_size: int | Sequence[int] = 4,
        window_size: int | Sequence[int] = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] | None = None,
        num_heads: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        out_indices: int | Sequence[int] | None = None,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: Mapping[str, Any] | None = None,
        norm_cfg: Mapping[str, Any] | None = None,
        with_cp: bool = False,
        pretrained: str | PathLike[str] | None = None,
        convert_weights: bool = False,
        frozen_stages: int = -1,
        init_cfg: InitCfg | None = None,
        *,
        arch: str | None = None,
        attn_backend: str = "auto",
        shift_size: int | Sequence[int] | None = None,
        small_map: str = "shift",
        pad_after_shift: bool = False,
        norm_indices: Sequence[int] | None = None,
        attn_method: str = "cyclic",
        use_rel_pos_bias: bool | None = None,
        use_query_key: bool = True,
        performer_features: int | None = None,
        **unknown: Any,
    ) -> None:
        arguments.reject_unknown_of(type(self), unknown)
        super().__init__(init_cfg=arguments.init_cfg(init_cfg, pretrained))

        # Sizes
        self.embed_dims, self.depths, self.num_heads = arguments.sizes(
            arch, embed_dims, depths, num_heads
        )
        stages = len(self.depths)
        self.num_features = [self.embed_dims * 2**stage for stage in range(stages)]
        self.in_channels = arguments.integer("in_channels", in_channels)
        self.patch_size = arguments.pair("patch_size", patch_size)
        self.merge_strides = arguments.merge_strides(strides, self.patch_size, stages)
        self.mlp_ratio = arguments.positive("mlp_ratio", mlp_ratio)
        self.out_indices, self.norm_indices = arguments.outputs(out_indices, norm_indices, stages)

        # Attention
        self.ablation = Ablation.of(
            attn_method, use_rel_pos_bias, use_query_key, performer_features
        )
        self.window_sizes = arguments.per_stage("window_size", window_size, stages)
        self.shift_sizes = arguments.shifts(shift_size, self.window_sizes, self.ablation.shifts)
        self.small_map = arguments.choice("small_map", small_map, SMALL_MAP_RULES)
        self.pad_after_shift = arguments.flag("pad_after_shift", pad_after_shift)
        self.qkv_bias = arguments.flag("qkv_bias", qkv_bias)
        self.qk_scale = arguments.positive("qk_scale", qk_scale) if qk_scale else None
        self.attn_backend = arguments.choice("attn_backend", attn_backend, BACKEND_CHOICES)

        # The other layers
        self.act_cfg = {"type": "GELU"} if act_cfg is None else act_cfg
        self.norm_cfg = {"type": "LN"} if norm_cfg is None else norm_cfg
        self.patch_norm = arguments.flag("patch_norm", patch_norm)
        self.use_abs_pos_embed = arguments.flag("use_abs_pos_embed", use_abs_pos_embed)
        self.position_grid = arguments.grid(pretrain_img_size, self.patch_size, use_abs_pos_embed)

        # Training
        self.drop_rate = arguments.rate("drop_rate", drop_rate)
        self.attn_drop_rate = arguments.rate("attn_drop_rate", attn_drop_rate)
        self.drop_path_rate = arguments.rate("drop_path_rate", drop_path_rate)
        self.with_cp = arguments.flag("with_cp", with_cp)
        self.frozen_stages = arguments.frozen_stages(frozen_stages, stages)

        arguments.check_defaults_suit_scope(out_indices, small_map)
        self.ablation.attach(self)
        self._build_layers()
        self.reset_parameters()
        self._freeze_stages()  # before train(), since DDP and optimisers look at parameters first

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """``[B, C, H, W]`` of any size to one map per entry of ``out_indices``, finest first."""
        self._check_input(x)
        x = self.patch_embed(x)
        if self.use_abs_pos_embed:
            x = x + self._positions((x.shape[1], x.shape[2]))
        x = self.drop_after_pos(x)

        outputs = []
        for index, stage in enumerate(self.stages):
            features, x = stage(x)
            if index in self.out_indices:
                norm = getattr(self, f"norm{index}") if index in self.norm_indices else None
                outputs.append(channels_first(features, norm, self.attn_backend))
        return tuple(outputs)

    @property
    def out_channels(self) -> tuple[int, ...]:
        """The channels of each output, for a neck's ``in_channels``."""
        return tuple(self.num_features[stage] for stage in self.out_indices)

    @property
    def out_strides(self) -> tuple[int, ...]:
        """Input pixels per cell of each output (down the rows, if patches are not square)."""
        strides = [self.patch_size[0]]
        for stride in self.merge_strides:
            strides.append(strides[-1] * stride)
        return tuple(strides[stage] for stage in self.out_indices)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.use_abs_pos_embed:
            nn.init.trunc_normal_(self.absolute_pos_embed, std=0.02)

    def _build_layers(self) -> None:
        self.patch_embed = self._make_embedding()
        if self.use_abs_pos_embed:
            rows, columns = self.position_grid
            self.absolute_pos_embed = nn.Parameter(torch.empty(1, rows * columns, self.embed_dims))
        self.drop_after_pos = nn.Dropout(self.drop_rate)

        # Nothing is built after the last output: DDP fails on parameters without a gradient.
        last = self.out_indices[-1]
        self.stages = nn.ModuleList()
        for stage in range(last + 1):
            blocks = [self._make_block(stage, index) for index in range(self.depths[stage])]
            self.stages.append(Stage(blocks, self._make_merging(stage) if stage < last else None))
        for stage in self.norm_indices:
            self.add_module(f"norm{stage}", self._make_norm(self.num_features[stage]))

    def _make_embedding(self) -> nn.Module:
        channels = self.num_features[0]
        norm = self._make_patch_norm(channels)
        return PatchEmbed(self.in_channels, channels, self.patch_size, norm, self.attn_backend)

    def _make_block(self, stage: int, index: int) -> nn.Module:
        # Every second block shifts its windows, which connects those of the block before.
        window, shift = self.window_sizes[stage], self.shift_sizes[stage] if index % 2 else 0
        geometry = WindowGeometry((window, window), (shift, shift), self.pad_after_shift)
        # Stochastic depth grows linearly over all blocks, whether or not the last stages are built.
        progress = (sum(self.depths[:stage]) + index) / max(sum(self.depths) - 1, 1)
        return self.block_type(
            self._make_attention(stage, geometry),
            self._make_feed_forward(stage),
            partial(self._make_norm, self.num_features[stage]),
            drop_path_rate=self.drop_path_rate * progress,
            with_cp=self.with_cp,
            backend=self.attn_backend,
        )

    def _make_attention(self, stage: int, geometry: WindowGeometry) -> nn.Module:
        attention = self.ablation.attention(geometry) or WindowAttention
        return attention(
            self.num_features[stage],
            self.num_heads[stage],
            geometry,
            qkv_bias=self.qkv_bias,
            qk_scale=self.qk_scale,
            attn_drop_rate=self.attn_drop_rate,
            proj_drop_rate=self.drop_rate,
            small_map=self.small_map,
            backend=self.attn_backend,
        )

    def _make_feed_forward(self, stage: int) -> nn.Module:
        channels, activation = self.num_features[stage], arguments.activation(self.act_cfg)
        return FeedForward(channels, int(self.mlp_ratio * channels), activation, self.drop_rate)

    def _make_merging(self, stage: int) -> nn.Module:
        channels = self.num_features[stage]
        norm = self._make_patch_norm(4 * channels)
        return PatchMerging(channels, norm, self.merge_strides[stage], self.attn_backend)

    def _make_norm(self, channels: int) -> nn.Module:
        return arguments.norm(self.norm_cfg, channels)

    def _make_patch_norm(self, channels: int) -> nn.Module:
        return self._make_norm(channels) if self.patch_norm else nn.Identity()

    def _positions(self, size: tuple[int, int]) -> Tensor:
        return resize_positions(self.absolute_pos_embed, self.position_grid, size)

    def _frozen_modules(self) -> list[nn.Module]:
        count = self.frozen_stages
        norms = [getattr(self, f"norm{stage}") for stage in self.norm_indices if stage < count]
        return [self.patch_embed, self.drop_after_pos, *self.stages[:count], *norms]
