"""Oriented heads: each orientation runs the ordinary attention in its own frame.

The group permutes such heads, so their position bias is free, and can tell directions apart.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import Group
from mmswin.equivariant.swin import fused
from mmswin.equivariant.swin.fields import FieldDropout
from mmswin.equivariant.swin.frames import frames_of
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.layers import CosineWindowAttention, WindowAttention
from mmswin.layers.attention import WindowAttentionBase
from mmswin.layers.fusion import apply_linear, has_own_forward, is_standard

MakeLinear = Callable[[int, int, bool], nn.Module]


class _Oriented(WindowAttentionBase):
    """Goes before an ordinary attention class, which is built for one orientation."""

    def orient(self, group: Group, make_linear: MakeLinear) -> None:
        fields = self.embed_dims
        self.frames = frames_of(group)
        self.qkv = make_linear(fields, 3 * fields, self.qkv.bias is not None)
        self.proj = make_linear(fields, fields, True)
        self.proj_drop = FieldDropout(len(group), self.proj_drop.p)

    def forward(self, x: Tensor) -> Tensor:
        backend, tripled = self.windowing.backend, 3 * self.embed_dims
        if type(self.qkv) in (GroupLinear, nn.Linear) and not has_own_forward(self.qkv):
            padded = self.qkv.bias
        else:  # an adapter or a hook need not map a zero token to the bias
            padded = self.qkv(x.new_zeros(1, 1, 1, x.shape[3])).flatten()
        batches = self.frames.enter(apply_linear(self.qkv, x, backend))
        attended = self.attend(batches, None if padded is None else padded[:tripled])
        return self.proj_drop(apply_linear(self.proj, self.frames.leave(attended), backend))

    def attend(self, batches: Sequence[Tensor], padded: Tensor | None) -> list[Tensor]:
        """Attention on what ``Frames.enter`` gives. ``padded`` is a zero token's projection."""
        # Windows treat rows and columns alike, so only the bias needs to be transposed.
        return [
            self._attend(*self.finish_projection(projection, padded), transposed=number > 0)
            for number, projection in enumerate(batches)
        ]


class OrientedAttention(_Oriented, WindowAttention):
    def inference_branch(self, x: Tensor, norm: nn.Module) -> Tensor | None:
        """``x + self(norm(x))`` on the native kernels, if they can stand in."""
        can_run = fused.can_run(self.windowing.backend, x, norm, self.qkv, self.proj)
        if self.training or not (can_run and is_standard(self.proj_drop, FieldDropout)):
            return None
        qkv = fused.run(x, norm, self.qkv, entering=self.frames)
        attended = torch.cat(self.attend(qkv.chunk(len(self.frames.batches)), self.qkv.bias))
        return fused.run(attended, None, self.proj, residual=x, leaving=self.frames)


class OrientedCosineAttention(_Oriented, CosineWindowAttention):
    pass
