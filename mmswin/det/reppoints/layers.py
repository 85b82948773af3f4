"""The head's layers, initialised as the authors' are."""

from functools import partial

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule, build_norm_layer
from mmcv.ops import CornerPool
from mmdet.utils import ConfigType
from mmengine.model import bias_init_with_prob, normal_init
from torch import Tensor, nn


def plain_conv(in_channels: int, out_channels: int, size: int, is_score: bool = False) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, size, padding=size // 2)
    normal_init(conv, std=0.01, bias=bias_init_with_prob(0.01) if is_score else 0)
    return conv


def tower(in_channels: int, width: int, depth: int, norm_cfg: ConfigType) -> nn.Sequential:
    """A plain ``Sequential`` has no ``init_weights``, so mmengine leaves these weights alone."""
    layers = nn.Sequential()
    for index in range(depth):
        layer = ConvModule(width if index else in_channels, width, 3, padding=1, norm_cfg=norm_cfg)
        normal_init(layer.conv, std=0.01)
        layers.append(layer)
    return layers


class PointConv(nn.Module):
    """A convolution whose taps lie at given points: mmcv's ``DeformConv2d``, in plain torch.

    That operator works wholly in the precision of its offsets, and trains slowly on a CPU. Here
    the points stay in float32 under autocast, and the product does not.
    """

    def __init__(self, in_channels: int, out_channels: int, side: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, side, side))
        nn.init.normal_(self.weight, std=0.01)

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        """``points`` is ``[B, 2 * taps, H, W]``: each tap's (y, x) from its cell, in cells."""
        batch, _, height, width = features.shape
        rows = torch.arange(height, device=points.device)[:, None] + points[:, 0::2]
        columns = torch.arange(width, device=points.device) + points[:, 1::2]
        grid = torch.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], -1)
        taps = F.grid_sample(features.to(grid.dtype), grid.flatten(1, 2), align_corners=False)
        taps = taps.to(features.dtype).reshape(batch, -1, height, width)
        return F.conv2d(taps, self.weight.flatten(1)[..., None, None])


class CornerBlock(nn.Module):
    """CornerNet's residual block, which carries an object's edges along to the corner between them.

    Args:
        directions: Where to carry them: top and left, or bottom and right.
    """

    def __init__(
        self, channels: int, pooled_channels: int, directions: tuple[str, str], norm_cfg: ConfigType
    ) -> None:
        super().__init__()
        narrow = partial(ConvModule, channels, pooled_channels, 3, padding=1, norm_cfg=norm_cfg)
        self.p1_conv1, self.p2_conv1 = narrow(), narrow()
        self.vertical, self.horizontal = map(CornerPool, directions)
        self.p_conv1 = nn.Conv2d(pooled_channels, channels, 3, padding=1, bias=False)
        _, self.p_gn1 = build_norm_layer(norm_cfg, channels)
        self.conv1 = nn.Conv2d(channels, channels, 1, bias=False)
        _, self.gn1 = build_norm_layer(norm_cfg, channels)
        self.conv2 = ConvModule(channels, channels, 1, norm_cfg=norm_cfg)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.vertical(self.p1_conv1(x)) + self.horizontal(self.p2_conv1(x))
        return self.conv2(F.relu(self.p_gn1(self.p_conv1(pooled)) + self.gn1(self.conv1(x))))
