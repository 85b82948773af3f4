"""Oriented heads: each orientation runs the ordinary attention in its own frame.

The group permutes such heads, so their position bias is free, and can tell directions apart.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from mmswin.backbones.swin import WindowAttention
from mmswin.backbones.swin_v2 import CosineWindowAttention
from mmswin.equivariant.groups import Group
from mmswin.equivariant.swin.fields import FieldDropout, MakeLinear
from mmswin.equivariant.swin.frames import frames_of
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.ops import WindowGeometry
from mmswin.ops.fusion import apply_linear, project_padding


class _Oriented(nn.Module):
    """Goes before an ordinary attention class, whose arguments are those of one orientation."""

    geometry: WindowGeometry
    backend: str
    qkv: Any
    proj: Any
    proj_drop: nn.Dropout

    def __init__(
        self, group: Group, make_linear: MakeLinear, fields: int, *sizes: Any, **options: Any
    ) -> None:
        super().__init__(fields, *sizes, **options)
        self.fields, self.frames = fields, frames_of(group)
        self.qkv = make_linear(fields, 3 * fields, self.qkv.bias is not None)
        self.proj = make_linear(fields, fields, True)
        self.proj_drop = FieldDropout(len(group), self.proj_drop.p)

    def forward(self, x: Tensor) -> Tensor:
        padding = project_padding(self.qkv, x, GroupLinear)
        padding = None if padding is None else padding[: 3 * self.fields]
        batches = self.frames.enter(apply_linear(self.qkv, x, self.backend))
        x = self.frames.leave(self.attend_in_frames(batches, padding))
        return self.proj_drop(apply_linear(self.proj, x, self.backend))

    def attend_in_frames(self, batches: Sequence[Tensor], padding: Tensor | None) -> list[Tensor]:
        """Attention on what ``Frames.enter`` gives: upright maps, and then transposed ones."""
        return [self._attend(qkv, padding, number > 0) for number, qkv in enumerate(batches)]

    def _attend(self, qkv: Tensor, padding: Tensor | None, transposed: bool) -> Tensor:
        raise NotImplementedError

    def _transposed(self, table: Tensor) -> Tensor:
        """Windows treat rows and columns alike, so only the bias needs to be transposed."""
        side = 2 * self.geometry.window[0] - 1
        return table.unflatten(0, (side, side)).transpose(0, 1).flatten(0, 1)


class OrientedAttention(_Oriented, WindowAttention):
    def _attend(self, qkv: Tensor, padding: Tensor | None, transposed: bool) -> Tensor:
        table = self.relative_position_bias_table
        return self.attend(qkv, padding, self._transposed(table) if transposed else table)


class OrientedCosineAttention(_Oriented, CosineWindowAttention):
    def _attend(self, qkv: Tensor, padding: Tensor | None, transposed: bool) -> Tensor:
        height, width = qkv.shape[1:3]
        if transposed:
            table = self._transposed(self.bias_table(width, height))
        else:
            table = self.bias_table(height, width)
        return self.attend(*self.add_bias(qkv, padding), table)
