"""The registered backbones: Swin's own pyramid, built from equivariant parts."""

from copy import deepcopy
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from mmswin.backbones import SwinTransformer, SwinTransformerV2, arguments
from mmswin.backbones.swin import Block
from mmswin.backbones.swin_v2 import PostNormBlock
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import square_group, turn_image
from mmswin.equivariant.swin import export
from mmswin.equivariant.swin.centred import CentredAttention
from mmswin.equivariant.swin.fields import NORM_SCOPES, FieldDropout, FieldFeedForward, FieldNorm
from mmswin.equivariant.swin.frames import frames_of
from mmswin.equivariant.swin.fused import FieldBlock
from mmswin.equivariant.swin.linear import LINEAR_FORMS, GroupLinear
from mmswin.equivariant.swin.oriented import OrientedAttention, OrientedCosineAttention
from mmswin.equivariant.swin.patches import FramedPatchEmbed, FramedPatchMerging
from mmswin.equivariant.swin.weights import Design, EquivariantLoader
from mmswin.errors import ArgumentError, require_choice
from mmswin.ops import WindowGeometry
from mmswin.registry import MODELS


@MODELS.register_module()
class EquivariantSwin(SwinTransformer):
    """A Swin whose features turn and flip exactly as the image does, at every input size.

    It takes the arguments of ``SwinTransformer``, by keyword, and gives maps of the same shapes.

    Args:
        group: D4 (quarter turns and flips) or one of its subgroups.
        output: ``'regular'`` gives every channel, ordered (orientation, field). ``'invariant'``
            gives each field's mean over the orientations.
        attention: ``'oriented'`` heads, or on centred windows ``'coupled'`` or ``'irrepwise'``.
        lift: Give each orientation the whole width and every head, so that an ordinary Swin's
            checkpoint loads. That costs as many times the compute as the group has elements.
        cross_weights: Whether linear layers mix orientations. By default, unless ``lift``.
        norm: Whether a norm's statistics are ``'joint'`` over the orientations, or of each
            ``'slice'``. By default joint, unless ``lift``.
        linear: ``'dense'`` or ``'fourier'`` fixes how linear layers compute; the result is the
            same. ``'auto'`` takes the faster.
    """

    block_type: ClassVar[type[Block]] = FieldBlock
    loader = EquivariantLoader

    def __init__(
        self,
        group: str | Group = "D4",
        arch: str | None = None,
        output: str = "regular",
        *,
        attention: str = "oriented",
        lift: bool = False,
        cross_weights: bool | None = None,
        norm: str | None = None,
        linear: str = "auto",
        **swin: Any,
    ) -> None:
        arguments.reject_ablations(type(self), swin)
        self.group = square_group(group)
        lift = arguments.flag("lift", lift)
        norm = norm or ("slice" if lift else "joint")
        require_choice("output", output, ("regular", "invariant"))
        require_choice("attention", attention, ("oriented", "coupled", "irrepwise"))
        require_choice("norm", norm, NORM_SCOPES)
        require_choice("linear", linear, LINEAR_FORMS)
        if lift and (attention, norm) != ("oriented", "slice"):
            raise ArgumentError(
                "lift=True makes each orientation an ordinary Swin, which needs "
                f"attention='oriented' and norm='slice'; got {attention!r} and {norm!r}."
            )
        self.design = Design(str(self.group), attention, norm, lift)
        self.output, self.linear = output, linear
        cross_weights = not lift if cross_weights is None else cross_weights
        self.cross_weights = arguments.flag("cross_weights", cross_weights)
        super().__init__(arch=arch, **swin)
        self.store_design(self.design._asdict())

    @property
    def out_channels(self) -> tuple[int, ...]:
        """The channels of each output, for a neck's ``in_channels``."""
        widths = self.num_features if self.output == "regular" else self.num_fields
        return tuple(widths[stage] for stage in self.out_indices)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = super().forward(x)
        if self.output == "regular":
            return maps
        return tuple(each.unflatten(1, (len(self.group), -1)).mean(1) for each in maps)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if not self.design.lift:
            cast(FramedPatchEmbed, self.patch_embed).start_norm_linear()

    def to_dense(self) -> "EquivariantSwin":
        """A copy with plain linear layers and joint norms, which computes the same at any size.

        Nothing ties its weights, so further training loses the symmetry.
        """
        dense: Any = export.with_dense_layers(deepcopy(self))
        # A model around it calls init_weights, which must leave these weights alone.
        dense.init_cfg, dense.has_loaded = None if self.has_loaded else self.init_cfg, True
        return dense

    def to_stock(self) -> export.StockSwin:
        """The ordinary Swin that computes the same on images of whole windows, if there is one."""
        heads = [self.heads_per_orientation(stage) for stage in range(len(self.depths))]
        return export.to_stock(self, self.design, self.output, heads)

    def _build_layers(self) -> None:
        size = len(self.group)
        if not self.design.lift and self.embed_dims % size:
            below = self.embed_dims // size * size
            raise ArgumentError(
                f"embed_dims={self.embed_dims} is not a multiple of {size}, the size of "
                f"{self.group}. Use {' or '.join(str(n) for n in (below, below + size) if n)}."
            )
        if len(frames_of(self.group).batches) > 1 and len(set(self.patch_size)) > 1:
            raise ArgumentError(f"{self.group} swaps rows and columns: use a square patch_size.")
        self.num_fields = [
            width // (1 if self.design.lift else size) for width in self.num_features
        ]
        self.num_features = [fields * size for fields in self.num_fields]
        super()._build_layers()
        self.drop_after_pos = FieldDropout(size, self.drop_rate)
        if self.use_abs_pos_embed:
            cells = self.absolute_pos_embed.shape[1]
            self.absolute_pos_embed = nn.Parameter(torch.empty(1, cells, self.num_fields[0]))

    def _positions(self, size: tuple[int, int]) -> Tensor:
        planes = []
        for element in self.group.elements:
            upright = size if element.angle % 180 == 0 else (size[1], size[0])
            planes.append(turn_image(element, super()._positions(upright).permute(0, 3, 1, 2)))
        return torch.cat(planes, dim=1).permute(0, 2, 3, 1)

    def _make_norm(self, channels: int) -> nn.Module:
        ordinary = arguments.norm(self.norm_cfg, channels // len(self.group))
        if type(ordinary) is not nn.LayerNorm or ordinary.weight is None or ordinary.bias is None:
            raise ArgumentError(
                f"An equivariant Swin's norm_cfg must be dict(type='LN'), with at most eps and "
                f"requires_grad; got {dict(self.norm_cfg)}."
            )
        norm = FieldNorm(
            len(self.group),
            len(ordinary.weight),
            joint=self.design.norm == "joint",
            eps=ordinary.eps,
            backend=self.attn_backend,
        )
        return norm.requires_grad_(ordinary.weight.requires_grad)

    def _make_linear(self, in_fields: int, out_fields: int, bias: bool = True) -> nn.Module:
        return GroupLinear(
            self.group,
            in_fields,
            out_fields,
            bias,
            cross_weights=self.cross_weights,
            form=self.linear,
            backend=self.attn_backend,
        )

    def _make_embedding(self) -> nn.Module:
        norm = self._make_patch_norm(self.num_features[0])
        sizes = (self.in_channels, self.num_fields[0], self.patch_size)
        return FramedPatchEmbed(self.group, *sizes, norm, backend=self.attn_backend)

    def _make_merging(self, stage: int) -> nn.Module:
        fields, channels = self.num_fields[stage], self.num_features[stage]
        post_norm = self.version == 2
        return FramedPatchMerging(
            self.group,
            self._make_patch_norm((2 if post_norm else 4) * channels),
            self._make_linear(4 * fields, 2 * fields, bias=False),
            stride=self.merge_strides[stage],
            post_norm=post_norm,
            backend=self.attn_backend,
        )

    def _make_feed_forward(self, stage: int) -> nn.Module:
        fields, activation = self.num_fields[stage], arguments.activation(self.act_cfg)
        if any(each.numel() > 1 for each in activation.parameters()):
            raise ArgumentError(f"act_cfg={dict(self.act_cfg)} treats orientations differently.")
        hidden = int(self.mlp_ratio * fields)
        up, down = self._make_linear(fields, hidden), self._make_linear(hidden, fields)
        return FieldFeedForward(up, activation, down, len(self.group), self.drop_rate)

    def _make_attention(self, stage: int, geometry: WindowGeometry) -> nn.Module:
        fields, heads = self.num_fields[stage], self.heads_per_orientation(stage)
        options = {**self._attention_options(), "qk_scale": self.qk_scale}
        if (kind := self.design.attention) != "oriented":
            return CentredAttention(
                self.group, fields, heads, kind, geometry, self._make_linear, **options
            )
        options["small_map"] = self.small_map
        return OrientedAttention(self.group, self._make_linear, fields, heads, geometry, **options)

    def _attention_options(self) -> dict[str, Any]:
        return {
            "qkv_bias": self.qkv_bias,
            "attn_drop_rate": self.attn_drop_rate,
            "proj_drop_rate": self.drop_rate,
            "backend": self.attn_backend,
        }

    def heads_per_orientation(self, stage: int) -> int:
        """The fewest that divide the fields, and give ``num_heads`` with all orientations'."""
        fields, wanted = self.num_fields[stage], self.num_heads[stage]
        copies = 1 if self.design.lift or self.design.attention == "coupled" else len(self.group)
        fitting = (n for n in range(1, fields) if fields % n == 0 and n * copies >= wanted)
        return next(fitting, fields)


@MODELS.register_module()
class EquivariantSwinV2(EquivariantSwin, SwinTransformerV2):
    """``EquivariantSwin`` with V2's blocks and arguments. Its heads are always oriented."""

    block_type = PostNormBlock

    def _make_attention(self, stage: int, geometry: WindowGeometry) -> nn.Module:
        if self.design.attention != "oriented":
            raise ArgumentError("EquivariantSwinV2 has only attention='oriented'.")
        return OrientedCosineAttention(
            self.group,
            self._make_linear,
            self.num_fields[stage],
            self.heads_per_orientation(stage),
            geometry,
            pretrained_window=self.pretrained_window_sizes[stage],
            small_map=self.small_map,
            **self._attention_options(),
        )
