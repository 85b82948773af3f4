"""What Swin V1 and V2 share: the arguments, the pyramid, freezing and initialisation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.bricks import build_activation, build_norm
from mmswin.backbones.weights import CheckedLoading
from mmswin.checkpoint.adapt import Target
from mmswin.checkpoint.architecture import Architecture
from mmswin.errors import ArgumentError, require_choice
from mmswin.layers import (
    FeedForward,
    PatchEmbed,
    PatchMerging,
    PostNormBlock,
    PreNormBlock,
    SwinStage,
    Windowing,
    apply_norm,
    resize_position_embedding,
)
from mmswin.ops import BACKEND_CHOICES, SMALL_MAP_RULES, WindowGeometry

Backbone = TypeVar("Backbone", bound="SwinBackbone")
InitCfg = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_POSITION_PARAMETERS = ("absolute_pos_embed", "relative_position_bias_table", "cpb_mlp")


class SwinBackbone(CheckedLoading):
    """A pyramid of shifted-window stages. ``SwinTransformer`` documents the arguments."""

    version: ClassVar[int]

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
        **unknown: Any,
    ) -> None:
        arguments.reject_unknown(type(self).__name__, unknown, self._argument_names())
        super().__init__(init_cfg=_merge_pretrained(init_cfg, pretrained))
        require_choice("attn_backend", attn_backend, BACKEND_CHOICES)
        require_choice("small_map", small_map, SMALL_MAP_RULES)
        arguments.check_defaults_suit_scope(out_indices, small_map)

        self.embed_dims, self.depths, self.num_heads = arguments.sizes(
            arch, embed_dims, depths, num_heads
        )
        stages = len(self.depths)
        self.in_channels = arguments.integer("in_channels", in_channels)
        self.patch_size = arguments.pair("patch_size", patch_size)
        self.merge_strides = arguments.merge_strides(strides, self.patch_size, stages)
        self.window_sizes = arguments.per_stage("window_size", window_size, stages)
        self.shift_sizes = arguments.shifts(shift_size, self.window_sizes)
        self.small_map = small_map
        self.pad_after_shift = arguments.flag("pad_after_shift", pad_after_shift)
        self.attn_backend = attn_backend
        self.mlp_ratio = arguments.positive("mlp_ratio", mlp_ratio)
        self.qkv_bias = arguments.flag("qkv_bias", qkv_bias)
        self.qk_scale = arguments.positive("qk_scale", qk_scale) if qk_scale else None
        self.patch_norm = arguments.flag("patch_norm", patch_norm)
        self.drop_rate = arguments.rate("drop_rate", drop_rate)
        self.attn_drop_rate = arguments.rate("attn_drop_rate", attn_drop_rate)
        self.drop_path_rate = arguments.rate("drop_path_rate", drop_path_rate)
        self.use_abs_pos_embed = arguments.flag("use_abs_pos_embed", use_abs_pos_embed)
        self.act_cfg = {"type": "GELU"} if act_cfg is None else act_cfg
        self.norm_cfg = {"type": "LN"} if norm_cfg is None else norm_cfg
        self.with_cp = arguments.flag("with_cp", with_cp)
        self.frozen_stages = arguments.integer("frozen_stages", frozen_stages, minimum=-1)
        self.out_indices, self.norm_indices = arguments.outputs(out_indices, norm_indices, stages)
        if self.frozen_stages > stages:
            raise ArgumentError(f"frozen_stages={frozen_stages}, but there are {stages} stages.")
        image = arguments.pair("pretrain_img_size", pretrain_img_size)
        self.position_grid = (image[0] // self.patch_size[0], image[1] // self.patch_size[1])
        if self.use_abs_pos_embed and 0 in self.position_grid:
            raise ArgumentError(f"pretrain_img_size={pretrain_img_size} is below one patch.")
        self.num_features = [self.embed_dims << stage for stage in range(stages)]

        self._build_layers()
        self.reset_parameters()
        # Here and not only in train(): DDP and optimisers look at the parameters before that.
        self._freeze_stages()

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

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """``[B, C, H, W]`` of any size to one map per entry of ``out_indices``, finest first."""
        if x.ndim != 4 or x.shape[1] != self.in_channels or x.shape[2] == 0 or x.shape[3] == 0:
            raise ArgumentError(
                f"{type(self).__name__} takes [batch, {self.in_channels}, height, width] images "
                f"of at least 1x1 pixels; got {list(x.shape)}. in_channels sets the channel count."
            )
        x = self.patch_embed(x)
        if self.use_abs_pos_embed:
            x = x + self._positions((x.shape[1], x.shape[2]))
        x = self.drop_after_pos(x)

        outputs = []
        for index, stage in enumerate(self.stages):
            output, x = stage(x)
            # Contiguous, because compiled mmcv's RoIAlign misreads channels-last maps.
            if index in self.norm_indices:
                norm = getattr(self, f"norm{index}")
                outputs.append(apply_norm(norm, output, self.attn_backend, channels_first=True))
            elif index in self.out_indices:
                outputs.append(output.permute(0, 3, 1, 2).contiguous())
        return tuple(outputs)

    def train(self: Backbone, mode: bool = True) -> Backbone:
        super().train(mode)
        self._freeze_stages()
        return self

    def no_weight_decay(self) -> set[str]:
        """The parameters that the recipes exempt from decay: norms, positions and V2's scale."""
        return {
            name
            for name, _ in self.named_parameters()
            for part in name.split(".")
            if part.startswith("norm") or part in (*_POSITION_PARAMETERS, "logit_scale")
        }

    def reset_parameters(self) -> None:
        """Initialise as the authors do for training from scratch."""
        self._has_loaded = False
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()
        if self.use_abs_pos_embed:
            nn.init.trunc_normal_(self.absolute_pos_embed, std=0.02)

    def _load_target(self) -> Target:
        shown_by_weights = {name: getattr(self, name) for name in Architecture._fields}
        # The recipes for detection and segmentation start their last norm afresh.
        is_classifier = self.small_map != "shift" or self.norm_indices == (len(self.depths) - 1,)
        return Target(
            architecture=Architecture(**shown_by_weights),
            state=self.state_dict(),
            built_stages=len(self.stages),
            position_grid=self.position_grid,
            offset_scales=None,
            takes_final_norm=is_classifier,
        )

    def _make_attention(self, stage: int, windowing: Windowing) -> nn.Module:
        raise NotImplementedError

    def _positions(self, size: tuple[int, int]) -> Tensor:
        return resize_position_embedding(self.absolute_pos_embed, self.position_grid, size)

    def _make_norm(self, channels: int) -> nn.Module:
        return build_norm(self.norm_cfg, channels)

    def _make_embedding(self, norm: nn.Module | None) -> nn.Module:
        sizes = (self.in_channels, self.embed_dims, self.patch_size)
        return PatchEmbed(*sizes, norm, backend=self.attn_backend)

    def _make_merging(self, stage: int) -> nn.Module:
        return PatchMerging(
            self.num_features[stage],
            self._make_norm if self.patch_norm else None,
            stride=self.merge_strides[stage],
            post_norm=self.version == 2,
            backend=self.attn_backend,
        )

    def _make_feed_forward(self, stage: int) -> nn.Module:
        channels = self.num_features[stage]
        hidden = int(self.mlp_ratio * channels)
        return FeedForward(channels, hidden, build_activation(self.act_cfg), self.drop_rate)

    def _block_class(self) -> Callable[..., nn.Module]:
        return PostNormBlock if self.version == 2 else PreNormBlock

    def _build_layers(self) -> None:
        embed_norm = self._make_norm(self.num_features[0]) if self.patch_norm else None
        self.patch_embed = self._make_embedding(embed_norm)
        if self.use_abs_pos_embed:
            rows, columns = self.position_grid
            self.absolute_pos_embed = nn.Parameter(torch.empty(1, rows * columns, self.embed_dims))
        self.drop_after_pos = nn.Dropout(self.drop_rate)

        # Nothing is built after the last output: DDP fails on parameters without a gradient.
        last = self.out_indices[-1]
        self.stages = nn.ModuleList()
        for stage in range(last + 1):
            blocks = [self._make_block(stage, index) for index in range(self.depths[stage])]
            merging = self._make_merging(stage) if stage < last else None
            self.stages.append(SwinStage(blocks, merging))
        for stage in self.norm_indices:
            self.add_module(f"norm{stage}", self._make_norm(self.num_features[stage]))

    def _make_block(self, stage: int, index: int) -> nn.Module:
        channels, window = self.num_features[stage], self.window_sizes[stage]
        shift = self.shift_sizes[stage] if index % 2 else 0
        geometry = WindowGeometry((window, window), (shift, shift), self.pad_after_shift)
        # Stochastic depth grows linearly over all blocks, whether or not the last stages are built.
        progress = (sum(self.depths[:stage]) + index) / max(sum(self.depths) - 1, 1)
        return self._block_class()(
            self._make_attention(stage, Windowing(geometry, self.small_map, self.attn_backend)),
            self._make_feed_forward(stage),
            partial(self._make_norm, channels),
            drop_path_rate=self.drop_path_rate * progress,
            with_cp=self.with_cp,
        )

    def _freeze_stages(self) -> None:
        if self.frozen_stages < 0:
            return
        frozen = [self.patch_embed, self.drop_after_pos, *self.stages[: self.frozen_stages]]
        frozen += [getattr(self, f"norm{i}") for i in self.norm_indices if i < self.frozen_stages]
        for module in frozen:
            module.eval().requires_grad_(False)
        if self.use_abs_pos_embed:
            self.absolute_pos_embed.requires_grad_(False)

    @classmethod
    def _argument_names(cls) -> set[str]:
        return {
            parameter.name
            for owner in cls.__mro__
            if issubclass(owner, SwinBackbone)
            for parameter in inspect.signature(owner).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }


def _merge_pretrained(init_cfg: InitCfg | None, pretrained: object) -> InitCfg | None:
    if pretrained is None:
        return init_cfg
    if init_cfg:
        raise ArgumentError(
            "Both pretrained and init_cfg name weights. Set one to None; in a config, "
            "model.backbone.init_cfg=None."
        )
    if not isinstance(pretrained, str | PathLike):
        raise ArgumentError(f"pretrained must be a checkpoint's path or URL; got {pretrained!r}.")
    return {"type": "Pretrained", "checkpoint": str(pretrained)}
