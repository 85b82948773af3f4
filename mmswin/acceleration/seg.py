"""mmseg's UperNet head, and its segmentor's way from logits to labels."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg import models
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmswin.acceleration import maps
from mmswin.acceleration.classes import accelerates
from mmswin.acceleration.conv_module import are_fusable
from mmswin.acceleration.layers import convolve, is_convolution, is_plain, linear
from mmswin.ops import native
from mmswin.ops.native.flops import is_counting
from mmswin.ops.overrides import is_patched


@accelerates("_forward_feature", "cls_seg")
class UPerHead(models.UPerHead):
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        if not (maps.can_take(*inputs) and self._is_fusable()):
            return super().forward(inputs)
        inputs = self._transform_inputs(inputs)
        pyramid = [above := maps.channels_last(self.psp_forward(inputs))]
        levels = zip(inputs[:-1], self.lateral_convs, self.fpn_convs, strict=True)
        for x, lateral, smooth in reversed(list(levels)):
            matrices = maps.resizing(above, x.shape[2:], self.align_corners)
            above = maps.mix(above, *matrices, lateral.fused(maps.channels_last(x)))
            pyramid.insert(0, smooth.fused(above))
        del above
        x = self._fuse_levels(pyramid)
        if self.dropout is not None:
            x = self.dropout(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return maps.laid_out_as(inputs[0], convolve(x, self.conv_seg.weight, self.conv_seg.bias))

    def _fuse_levels(self, pyramid: list[Tensor]) -> Tensor:
        """``fpn_bottleneck`` on all levels at the first one's size, without enlarging any.

        Mixing channels commutes with resizing. So each of the filter's nine taps is applied at the
        level's own size, and its result is then enlarged and moved to the tap's place.
        """
        weights = self.fpn_bottleneck.conv.weight.split(self.channels, 1)
        total, size = None, pyramid[0].shape[1:3]
        for x, weight in zip(pyramid[1:], weights[1:], strict=True):
            taps = linear(x, weight.permute(2, 3, 0, 1).flatten(0, 2)).unflatten(3, (3, 3, -1))
            by_row, by_column = map(_at_each_tap, maps.resizing(x, size, self.align_corners))
            total = native.resample(taps, by_row, by_column, total)
            del taps
        return self.fpn_bottleneck.fused(pyramid[0], weights[0], total)

    def _is_fusable(self) -> bool:
        return (
            not is_patched(self)
            and not is_counting()  # the count stays the paper's, also where it sets no hook
            and are_fusable(*self.lateral_convs, *self.fpn_convs, self.fpn_bottleneck)
            and self.fpn_bottleneck.conv.kernel_size == (3, 3)
            and (self.dropout is None or is_plain(self.dropout, nn.Dropout2d))
            and is_convolution(self.conv_seg)
        )


def _at_each_tap(matrix: Tensor) -> Tensor:
    """From ``[H, h]`` to ``[H, h, 3]``: the rows above, at and below each, with zero padding."""
    return F.pad(matrix, (0, 0, 1, 1)).unfold(0, 3, 1)


@accelerates("predict", "inference", "whole_inference", "encode_decode", "postprocess_result")
class EncoderDecoder(models.EncoderDecoder):
    def predict(self, inputs: Tensor, data_samples: Any = None) -> Any:
        """mmseg resizes logits to the input's size, crops, flips and resizes again. This does all
        four to two small matrices, and applies them once."""
        if not (data_samples and maps.can_take(inputs) and self._is_fusable()):
            return super().predict(inputs, data_samples)
        head, metas = self.decode_head, [sample.metainfo for sample in data_samples]
        logits = head.forward(self.extract_feat(inputs))
        if not maps.can_take(logits):
            return self.postprocess_result(head.predict_by_feat(logits, metas), data_samples)
        size = head.predict_by_feat(logits[:0], metas).shape[2:]
        for x, meta, sample in zip(maps.channels_last(logits), metas, data_samples, strict=True):
            matrices = maps.resizing(x[None], size, head.align_corners)
            (x,) = maps.mix_to_channels_first(x[None], *self._restored(*matrices, meta))
            sample.seg_logits = PixelData(data=x)
            sample.pred_sem_seg = PixelData(data=native.argmax(x)[None])
        return data_samples

    def _restored(self, by_row: Tensor, by_column: Tensor, meta: dict[str, Any]) -> list[Tensor]:
        left, right, top, bottom = meta.get("img_padding_size", meta.get("padding_size", [0] * 4))
        axes = {
            "vertical": by_row[top : len(by_row) - bottom],
            "horizontal": by_column[left : len(by_column) - right],
        }
        if meta.get("flip"):
            axes[meta["flip_direction"]] = axes[meta["flip_direction"]].flip(0)
        return [
            maps.interpolated(matrix, int(length), self.align_corners)
            for matrix, length in zip(axes.values(), meta["ori_shape"], strict=True)
        ]

    def _is_fusable(self) -> bool:
        head = self.decode_head
        return (
            not is_patched(self)
            and self.test_cfg.get("mode") == "whole"
            and self.out_channels > 1
            and all(
                getattr(getattr(head, name), "__func__", None) is getattr(BaseDecodeHead, name)
                for name in ("predict", "predict_by_feat")
            )
        )
