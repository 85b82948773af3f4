"""mmseg's UperNet heads with group convolutions. Their pooling and resizing are symmetric as is."""

import math
from typing import Any

from mmcv.cnn import ConvModule, build_norm_layer
from mmseg.models.decode_heads import FCNHead, UPerHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmswin.backbones.arguments import integer
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import square_group
from mmswin.equivariant.swin.convolution import GroupConv2d, SharedNorm, fields_first
from mmswin.errors import ArgumentError
from mmswin.registry import MODELS

_NORMS = ("BN", "BN2d", "SyncBN", "GN")


class EquivariantHead(BaseDecodeHead):
    """Goes before one of mmseg's heads, whose arguments it takes. Widths count every orientation.

    Args:
        group: The backbone's group.
        classifier_channels: The fields of the last convolution, whose means the classifier gets.
            By default ``channels`` over the group's size, which may be few for many classes.
    """

    def __init__(
        self, group: str | Group = "D4", classifier_channels: int | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.group = square_group(group)
        self._check_options()
        fields = self.channels // len(self.group)
        if classifier_channels is not None:
            fields = integer("classifier_channels", classifier_channels)
        layers = [each for each in self.modules() if isinstance(each, ConvModule)]
        for layer in layers:
            self._tie(layer, fields if layer is layers[-1] else self.channels // len(self.group))
        self.conv_seg = nn.Conv2d(fields, self.out_channels, kernel_size=1)

    def _transform_inputs(self, inputs: list[Tensor]) -> Any:
        chosen = super()._transform_inputs(inputs)
        if isinstance(chosen, Tensor):
            return fields_first(chosen, self.group)
        return [fields_first(each, self.group) for each in chosen]

    def cls_seg(self, feat: Tensor) -> Tensor:
        return super().cls_seg(feat.unflatten(1, (-1, len(self.group))).mean(2))

    def _tie(self, layer: ConvModule, fields: int) -> None:
        conv, size = layer.conv, len(self.group)
        layer.conv = GroupConv2d(
            self.group,
            conv.in_channels // size,
            fields,
            conv.kernel_size,
            padding=conv.padding,
            dilation=conv.dilation,
            bias=conv.bias is not None,
        )
        layer.out_channels = fields * size
        if layer.with_norm:
            norm_cfg = dict(self.norm_cfg)
            if "num_groups" in norm_cfg:  # a group holds whole fields
                norm_cfg["num_groups"] = math.gcd(norm_cfg["num_groups"], fields)
            setattr(layer, layer.norm_name, SharedNorm(size, build_norm_layer(norm_cfg, fields)[1]))

    def _check_options(self) -> None:
        name, size = type(self).__name__, len(self.group)
        inputs = [self.in_channels] if isinstance(self.in_channels, int) else self.in_channels
        if any(width % size for width in (self.channels, *inputs)):
            raise ArgumentError(
                f"{name}'s channels and in_channels must be multiples of {size}, the size of "
                f"{self.group}; got {self.channels} and {self.in_channels}."
            )
        unsupported = {
            "conv_cfg": self.conv_cfg is not None,
            "norm_cfg": self.norm_cfg is not None and self.norm_cfg["type"] not in _NORMS,
            "input_transform": self.input_transform == "resize_concat",
            "num_convs": not any(isinstance(each, ConvModule) for each in self.modules()),
            "kernel_size": getattr(self, "kernel_size", 1) % 2 == 0,
            "act_cfg": (self.act_cfg or {}).get("num_parameters", 1) != 1,
        }
        if found := [option for option, is_set in unsupported.items() if is_set]:
            raise ArgumentError(
                f"{name} would not be equivariant with this {' and '.join(found)}. It needs one "
                f"or more plain convolutions of odd size, and a norm among {', '.join(_NORMS)}."
            )


@MODELS.register_module()
class EquivariantUPerHead(EquivariantHead, UPerHead):
    pass


@MODELS.register_module()
class EquivariantFCNHead(EquivariantHead, FCNHead):
    pass
