"""The neck and the heads of mmdet's Faster, Mask and Cascade R-CNN."""

from collections.abc import Sequence
from typing import Any

from mmcv.cnn.bricks import wrappers
from mmcv.ops import RoIAlign
from mmdet import models
from torch import Tensor, nn

from mmswin.acceleration.classes import accelerates
from mmswin.acceleration.conv_module import are_fusable
from mmswin.acceleration.layers import convolve, is_convolution, is_linear, is_plain, linear
from mmswin.acceleration.maps import can_take, channels_first, channels_last, laid_out_as
from mmswin.ops import native
from mmswin.ops.native.roi_align import LEVELS
from mmswin.ops.overrides import is_patched, is_standard, watch

watch(RoIAlign)


def _stored_channels_last(maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(channels_last(x).permute(0, 3, 1, 2) for x in maps)


@accelerates()
class FPN(models.FPN):
    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not (can_take(*inputs) and self._is_fusable()):
            return super().forward(inputs)
        outs = super().forward(_stored_channels_last(inputs))
        return tuple(laid_out_as(inputs[0], channels_last(x)) for x in outs)

    def _is_fusable(self) -> bool:
        return not is_patched(self) and are_fusable(*self.lateral_convs, *self.fpn_convs)


@accelerates("forward_single")
class RPNHead(models.RPNHead):
    def forward_single(self, x: Tensor) -> tuple[Tensor, ...]:
        first, *last = layers = self.rpn_conv, self.rpn_cls, self.rpn_reg
        if not (can_take(x) and not is_patched(self) and all(map(is_convolution, layers))):
            return super().forward_single(x)
        hidden = convolve(channels_last(x), first.weight, first.bias, relu=True)
        return tuple(laid_out_as(x, convolve(hidden, conv.weight, conv.bias)) for conv in last)


@accelerates()
class SingleRoIExtractor(models.SingleRoIExtractor):
    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        if not (len(rois) and len(feats) > 1 and can_take(*feats) and self.is_fusable()):
            return super().forward(feats, rois, roi_scale_factor)
        rois = rois.detach().to(feats[0])
        levels = self.map_roi_levels(rois, len(feats))
        if roi_scale_factor is not None:
            rois = self.roi_rescale(rois, roi_scale_factor)
        pyramid: list[Any] = [*map(channels_last, feats), *[None] * (len(LEVELS) - len(feats))]
        first, second, third, fourth = pyramid
        scales = [self.roi_layers[level].spatial_scale for level in range(len(feats))]
        settings = _settings(self.roi_layers[0])
        pooled = native.roi_align(first, second, third, fourth, rois, levels, scales, *settings)
        return laid_out_as(feats[0], pooled)

    def is_fusable(self) -> bool:
        layers = self.roi_layers
        return (
            not is_patched(self)
            and 1 < len(layers) <= len(LEVELS)
            and all(is_standard(each, RoIAlign) and each.pool_mode == "avg" for each in layers)
            and all(_settings(each) == _settings(layers[0]) for each in layers)
        )


def _settings(layer: RoIAlign) -> tuple[Sequence[int], int, bool]:
    return layer.output_size, layer.sampling_ratio, layer.aligned


class _BoxHead(models.ConvFCBBoxHead):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if not (can_take(x) and self.is_fusable()):
            return super().forward(x)
        if self.shared_convs or not x.is_contiguous():
            x = channels_last(x)
            for conv in self.shared_convs:
                x = conv.fused(x)
            x = channels_first(x)
        x = x.view(1, 1, len(x), -1)
        for fc in self.shared_fcs:
            x = linear(x, fc.weight, fc.bias).relu_()
        return tuple(linear(x, fc.weight, fc.bias).flatten(0, 2) for fc in self._predictors())

    def _predictors(self) -> tuple[nn.Linear, nn.Linear]:
        return self.fc_cls, self.fc_reg

    def is_fusable(self) -> bool:
        return (
            not is_patched(self)
            and not any((self.cls_convs, self.cls_fcs, self.reg_convs, self.reg_fcs))
            and (self.with_cls, self.with_reg, self.with_avg_pool) == (True, True, False)
            and are_fusable(*self.shared_convs)
            and is_plain(self.relu, nn.ReLU)
            and all(map(is_linear, (*self.shared_fcs, *self._predictors())))
        )


@accelerates()
class ConvFCBBoxHead(_BoxHead, models.ConvFCBBoxHead):
    pass


@accelerates()
class Shared2FCBBoxHead(_BoxHead, models.Shared2FCBBoxHead):
    pass


@accelerates()
class Shared4Conv1FCBBoxHead(_BoxHead, models.Shared4Conv1FCBBoxHead):
    pass


@accelerates()
class FCNMaskHead(models.FCNMaskHead):
    def forward(self, x: Tensor) -> Tensor:
        if not (can_take(x) and self.is_fusable()):
            return super().forward(x)
        x = channels_last(x)
        for conv in self.convs:
            x = conv.fused(x)
        # The deconvolution is a linear layer that gives each pixel four. They are put in their
        # places only after the last layer, when they have fewer channels.
        (boxes, height, width, _), up, last = x.shape, self.upsample, self.conv_logits
        weight = up.weight.permute(2, 3, 1, 0).flatten(0, 2)
        x = linear(x, weight, None if up.bias is None else up.bias.repeat(4)).relu_()
        x = convolve(x.view(boxes, height, 4 * width, -1), last.weight, last.bias)
        x = x.view(boxes, height, width, 2, 2, -1).transpose(2, 3)
        return channels_first(x.reshape(boxes, 2 * height, 2 * width, -1))

    def is_fusable(self) -> bool:
        up = self.upsample
        return (
            not is_patched(self)
            and are_fusable(*self.convs)
            and self.upsample_method == "deconv"
            and is_plain(up, nn.ConvTranspose2d, wrappers.ConvTranspose2d)
            and up.kernel_size == up.stride == (2, 2)
            and up.padding == up.output_padding == (0, 0)
            and (up.dilation, up.groups) == ((1, 1), 1)
            and is_plain(self.relu, nn.ReLU)
            and is_convolution(self.conv_logits)
            and self.conv_logits.kernel_size == (1, 1)
        )


class _RoIHead(models.BaseRoIHead):
    """Changes the pyramid's layout once, and not for each stage's boxes and masks."""

    _PARTS = (
        SingleRoIExtractor,
        ConvFCBBoxHead,
        Shared2FCBBoxHead,
        Shared4Conv1FCBBoxHead,
        FCNMaskHead,
    )

    def loss(self, x: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return super().loss(self._for_parts(x), *args, **kwargs)

    def predict(self, x: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._for_parts(x), *args, **kwargs)

    def _for_parts(self, x: Sequence[Tensor]) -> Sequence[Tensor]:
        parts: list[Any] = []
        for child in self.children():
            parts += child if isinstance(child, nn.ModuleList) else [child]
        if len(x) > 1 and can_take(*x) and all(map(self._takes_channels_last, parts)):
            return (*_stored_channels_last(x[: len(LEVELS)]), *x[len(LEVELS) :])
        return x

    def _takes_channels_last(self, part: Any) -> bool:
        return any(is_standard(part, kind) for kind in self._PARTS) and part.is_fusable()


@accelerates()
class StandardRoIHead(_RoIHead, models.StandardRoIHead):
    pass


@accelerates()
class CascadeRoIHead(_RoIHead, models.CascadeRoIHead):
    pass
