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
        x = self.frames.leave(self.attend_in_frames(*self.project_in_frames(x)))
        return self.proj_drop(apply_linear(self.proj, x, self.backend))

    def project_in_frames(self, x: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """The batches of queries, keys and values, and those of the padding."""
        padding = project_padding(self.qkv, x, GroupLinear)
        padding = None if padding is None else padding[: 3 * self.fields]
        return self.frames.enter(apply_linear(self.qkv, x, self.backend)), padding

    def attend_in_frames(self, batches: Sequence[Tensor], padding: Tensor | None) -> list[Tensor]:
        """Attention on what ``Frames.enter`` gives: upright maps, and then transposed ones."""
        return [
            self._attend(qkv, padding, self.frame_table(qkv.shape[1], qkv.shape[2], number > 0))
            for number, qkv in enumerate(batches)
        ]

    def frame_table(self, height: int, width: int, transposed: bool) -> Tensor:
        """The bias table of one batch."""
        raise NotImplementedError

    def _attend(self, qkv: Tensor, padding: Tensor | None, table: Tensor) -> Tensor:
        raise NotImplementedError

    def _transposed(self, table: Tensor) -> Tensor:
        """Windows treat rows and columns alike, so only the bias needs to be transposed."""
        side = 2 * self.geometry.window[0] - 1
        return table.unflatten(0, (side, side)).transpose(0, 1).flatten(0, 1)


class OrientedAttention(_Oriented, WindowAttention):
    def frame_table(self, height: int, width: int, transposed: bool) -> Tensor:
        table = self.relative_position_bias_table
        return self._transposed(table) if transposed else table

    def _attend(self, qkv: Tensor, padding: Tensor | None, table: Tensor) -> Tensor:
        return self.attend(qkv, padding, table)


class OrientedCosineAttention(_Oriented, CosineWindowAttention):
    def frame_table(self, height: int, width: int, transposed: bool) -> Tensor:
        if transposed:
            return self._transposed(self.bias_table(width, height))
        return self.bias_table(height, width)

    def _attend(self, qkv: Tensor, padding: Tensor | None, table: Tensor) -> Tensor:
        return self.attend(*self.add_bias(qkv, padding), table)
