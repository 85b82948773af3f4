"""Group convolutions for heads, on ``[B, C, H, W]`` with channels ordered (field, orientation).

Unlike the backbone's order, this one survives concatenation.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Group
from mmswin.equivariant.layers import Constant
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.swin.linear import relative_orientations


def fields_first(maps: Tensor, group: Group) -> Tensor:
    """From the backbone's channel order to the heads'."""
    return maps.unflatten(1, (len(group), -1)).transpose(1, 2).flatten(1, 2)


class GroupConv2d(nn.Conv2d):
    """Block (g, h) of the kernel is g w_{g^-1 h}. ``weight`` is the identity's row of blocks."""

    def __init__(
        self, group: Group, in_fields: int, out_fields: int, kernel_size: Any, **options: Any
    ) -> None:
        super().__init__(in_fields * len(group), out_fields, kernel_size, **options)
        self.group = group
        self.relative = Constant(relative_orientations(group))
        self.init_weights()

    def init_weights(self) -> None:
        """He's initialisation of the whole kernel, as mmcv gives an ordinary one."""
        fan_out = self.weight[:, 0].numel() * len(self.group)
        nn.init.normal_(self.weight, std=(2 / fan_out) ** 0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        blocks = self.weight.unflatten(1, (-1, len(self.group)))
        pairs = zip(self.group.elements, self.relative.value, strict=True)
        rows = [turn_image(g, blocks.index_select(2, sources)) for g, sources in pairs]
        kernel = torch.stack(rows, dim=1).flatten(2, 3).flatten(0, 1)
        bias = None if self.bias is None else self.bias.repeat_interleave(len(self.group))
        return F.conv2d(x, kernel, bias, padding=self.padding, dilation=self.dilation)


class SharedNorm(nn.Module):
    """An ordinary norm of the fields, for which the orientations are more rows of the map."""

    def __init__(self, orientations: int, norm: nn.Module) -> None:
        super().__init__()
        self.orientations, self.norm = orientations, norm

    def forward(self, x: Tensor) -> Tensor:
        stacked = x.unflatten(1, (-1, self.orientations)).flatten(2, 3)
        return self.norm(stacked).reshape(x.shape)
