"""EfficientDet's bidirectional feature pyramid, in the form that the Swin authors use."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmswin.backbones.arguments import integer
from mmswin.errors import ArgumentError
from mmswin.registry import MODELS

_XAVIER = {"type": "Xavier", "layer": "Conv2d", "distribution": "uniform"}


@MODELS.register_module()
class BiFPN(BaseModule):
    """Rounds of top-down and bottom-up fusion, with dense convolutions.

    Args:
        in_channels: The widths of the backbone's outputs.
        out_channels: The width of every level.
        num_outs: The levels. Those beyond the backbone's are pooled from its last output.
        start_level: The first of the backbone's outputs to use.
        num_repeat: The rounds.
        norm_cfg: The norm after every convolution.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        num_outs: int = 5,
        start_level: int = 0,
        num_repeat: int = 2,
        norm_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = _XAVIER,
    ) -> None:
        super().__init__(init_cfg)
        widths = list(in_channels[start_level:])
        if not 0 < len(widths) <= num_outs:
            raise ArgumentError(
                f"BiFPN's in_channels={in_channels} and start_level={start_level} leave "
                f"{len(widths)} inputs. It needs from 1 to num_outs={num_outs}."
            )
        self.in_channels, self.start_level, self.num_outs = list(in_channels), start_level, num_outs
        first = widths + widths[-1:] * (num_outs - len(widths))
        later = [[out_channels] * num_outs] * (integer("num_repeat", num_repeat) - 1)
        self.bi_fpn = nn.Sequential(
            *(_Round(each, out_channels, norm_cfg) for each in [first, *later])
        )

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if (given := [each.shape[1] for each in inputs]) != self.in_channels:
            raise ArgumentError(
                f"BiFPN has in_channels={self.in_channels}, but the backbone gives "
                f"{[int(width) for width in given]}. Change those, or the backbone's out_indices."
            )
        levels = list(inputs[self.start_level :])
        while len(levels) < self.num_outs:
            levels.append(_halve(levels[-1]))
        return tuple(self.bi_fpn(levels))


class _Round(nn.Module):
    def __init__(self, widths: Sequence[int], width: int, norm_cfg: OptConfigType) -> None:
        super().__init__()
        conv = partial(ConvModule, out_channels=width, norm_cfg=norm_cfg, act_cfg=None)
        smooth = partial(conv, width, kernel_size=3, padding=1)
        steps = range(len(widths) - 1)
        self.lateral_convs = nn.ModuleList(
            nn.Identity() if each == width else conv(each, kernel_size=1) for each in widths
        )
        self.lateral_combine = nn.ModuleList(_Fusion(2) for _ in steps)
        self.lateral_combine_conv = nn.ModuleList(smooth() for _ in steps)
        self.out_combine = nn.ModuleList(_Fusion(2 if step == steps[-1] else 3) for step in steps)
        self.out_combine_conv = nn.ModuleList(smooth() for _ in steps)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        given = [conv(each) for conv, each in zip(self.lateral_convs, inputs, strict=True)]
        levels, top = list(given), len(given) - 1
        for i in reversed(range(top)):
            above = F.interpolate(levels[i + 1], levels[i].shape[2:], mode="nearest")
            levels[i] = self.lateral_combine_conv[i](self.lateral_combine[i](levels[i], above))
        for i in range(1, top + 1):
            skip = [given[i]] if i < top else []  # the way down left the top as it was given
            fused = self.out_combine[i - 1](_halve(levels[i - 1]), levels[i], *skip)
            levels[i] = self.out_combine_conv[i - 1](fused)
        return levels


class _Fusion(nn.Module):
    """A learned weighted mean, then SiLU."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(1, 1, 1, 1, count))

    def forward(self, *maps: Tensor) -> Tensor:
        weights = self.weights.flatten().relu()
        shares = weights / (weights.sum() + 1e-4)
        terms = [share * each for share, each in zip(shares.unbind(), maps, strict=True)]
        return F.silu(sum(terms[1:], terms[0]))


def _halve(level: Tensor) -> Tensor:
    return F.max_pool2d(level, 3, stride=2, padding=1)
