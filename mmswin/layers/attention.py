"""The attention layers of V1 and V2: projections and position bias around ``window_attention``."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmswin.layers.fusion import (
    apply_linear,
    can_fuse,
    has_own_forward,
    is_idle_dropout,
    is_standard,
    is_standard_norm,
)
from mmswin.layers.position_bias import (
    crop_bias_table,
    log_spaced_offsets,
    rescaled_offsets,
    transpose_bias_table,
)
from mmswin.ops import WindowGeometry, native, window_attention
from mmswin.ops.backends import PORTABLE_CHOICES, portable
from mmswin.ops.call import AttentionCall
from mmswin.ops.cosine import normalise_heads
from mmswin.ops.precision import at_least_float32
from mmswin.ops.tracing import is_deploying, may_vary, smaller


class Windowing(NamedTuple):
    """Where a layer attends, and with which back end."""

    geometry: WindowGeometry
    small_map: str = "shift"
    backend: str = "auto"

    def fits_in_graph(self, height: int, width: int) -> bool:
        """Whether a recorded graph must apply the small-map rule itself, to sizes yet unknown."""
        if self.small_map == "shift" or self.backend not in PORTABLE_CHOICES:
            return False
        if not may_vary(height, width):
            return False
        # torch.compile may branch. Large maps get a graph of their own, with the fast back ends.
        return is_deploying() or smaller(height, width) <= max(self.geometry.window)


class WindowAttentionBase(nn.Module):
    """Projections around the operator. A subclass supplies the position bias."""

    def __init__(
        self,
        embed_dims: int,
        num_heads: int,
        windowing: Windowing,
        *,
        qkv_bias: bool,
        scale: float,
        attn_drop_rate: float,
        proj_drop_rate: float,
    ) -> None:
        super().__init__()
        self.embed_dims = embed_dims
        self.num_heads = num_heads
        self.windowing = windowing
        self.scale = scale
        self.attn_drop_rate = attn_drop_rate
        self.qkv: Any = nn.Linear(embed_dims, 3 * embed_dims, bias=qkv_bias)
        self.proj: Any = nn.Linear(embed_dims, embed_dims)
        self.proj_drop = nn.Dropout(proj_drop_rate)

    def bias_table(self, window: tuple[int, int]) -> Tensor:
        """The bias of each offset in ``window``, for each head."""
        raise NotImplementedError

    def full_bias_table(self, used: tuple[int, int]) -> Tensor:
        """A table of the whole window's shape, with ``bias_table(used)`` in its middle."""
        return self.bias_table(self.windowing.geometry.window)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The queries, keys and values of ``x``, and those of a padded (zero) token."""
        if type(self.qkv) is nn.Linear and not has_own_forward(self.qkv):
            return apply_linear(self.qkv, x, self.windowing.backend), self.qkv.bias
        # An adapter, a quantised layer or a hook need not map a zero token to the bias.
        padded = self.qkv(x.new_zeros(1, 1, 1, self.embed_dims)).flatten()
        return self.qkv(x), padded

    def finish_projection(self, qkv: Tensor, padded: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What ``project`` gives, from the results of the ``qkv`` layer alone."""
        return qkv, padded

    def forward(self, x: Tensor) -> Tensor:
        attended = self._attend(*self.project(x))
        return self.proj_drop(apply_linear(self.proj, attended, self.windowing.backend))

    def _attend(self, qkv: Tensor, pad_value: Tensor | None, transposed: bool = False) -> Tensor:
        """The operator. ``transposed`` swaps the rows and columns of the position bias."""
        geometry, small_map, backend = self.windowing
        height, width = qkv.shape[1:3]
        dropout_p = self.attn_drop_rate if self.training else 0.0
        used = None
        if self.windowing.fits_in_graph(height, width):
            used = geometry.for_any_map(height, width, small_map)
            table = self.full_bias_table(_turned(used.window, transposed))
        else:
            geometry = geometry.for_map(height, width, small_map)
            table = self.bias_table(_turned(geometry.window, transposed))
        if transposed:
            table = transpose_bias_table(table, _turned(geometry.window, transposed))
        if used is not None:
            padded = qkv.new_zeros(qkv.shape[3]) if pad_value is None else pad_value.to(qkv.dtype)
            call = AttentionCall(qkv, table, geometry, padded, self.scale, dropout_p)
            return portable.run(call, used)
        return window_attention(
            qkv,
            table,
            geometry,
            pad_value=pad_value,
            scale=self.scale,
            dropout_p=dropout_p,
            backend=backend,
        )

    def extra_repr(self) -> str:
        geometry = self.windowing.geometry
        return f"heads={self.num_heads}, window={geometry.window}, shift={geometry.shift}"


class WindowAttention(WindowAttentionBase):
    """Swin V1: scaled dot products plus a learned table of relative position biases."""

    def __init__(
        self,
        embed_dims: int,
        num_heads: int,
        windowing: Windowing,
        *,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
    ) -> None:
        super().__init__(
            embed_dims,
            num_heads,
            windowing,
            qkv_bias=qkv_bias,
            scale=qk_scale or (embed_dims // num_heads) ** -0.5,
            attn_drop_rate=attn_drop_rate,
            proj_drop_rate=proj_drop_rate,
        )
        rows, columns = windowing.geometry.window
        offsets = (2 * rows - 1) * (2 * columns - 1)
        self.relative_position_bias_table = nn.Parameter(torch.empty(offsets, num_heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.trunc_normal_(self.relative_position_bias_table, std=0.02)

    def bias_table(self, window: tuple[int, int]) -> Tensor:
        table = self.relative_position_bias_table
        return crop_bias_table(table, self.windowing.geometry.window, window)

    def fused_branch(
        self, x: Tensor, norm: nn.Module, draw_scale: Callable[[Tensor], Tensor | None]
    ) -> Tensor | None:
        """``x + draw_scale(x) * self(norm(x))`` as one native operator, if one can stand in."""
        qkv, proj, (geometry, small_map, backend) = self.qkv, self.proj, self.windowing
        if not (
            is_standard_norm(norm)
            and is_standard(qkv, nn.Linear)
            and is_standard(proj, nn.Linear)
            and is_idle_dropout(self.proj_drop)
            and (self.attn_drop_rate == 0 or not self.training)
        ):
            return None
        before = (norm.weight, norm.bias, qkv.weight, qkv.bias)
        after = (proj.weight, proj.bias)
        if not can_fuse(backend, x, *before, self.relative_position_bias_table, *after):
            return None
        if proj.weight.shape[0] != proj.weight.shape[1]:  # heads were pruned
            return None
        if self.windowing.fits_in_graph(x.shape[1], x.shape[2]):
            return None
        window, shift, pad_after_shift = geometry.for_map(x.shape[1], x.shape[2], small_map)
        tensors = (x, *before, self.bias_table(window), *after, draw_scale(x))
        return native.attention_branch(
            *tensors, norm.eps, window, shift, pad_after_shift, self.scale
        )


class CosineWindowAttention(WindowAttentionBase):
    """Swin V2: cosine similarity at a learned scale, plus a bias that a small network computes."""

    MAX_LOGIT_SCALE = math.log(100)
    BIAS_RANGE = 16

    def __init__(
        self,
        embed_dims: int,
        num_heads: int,
        windowing: Windowing,
        *,
        qkv_bias: bool = True,
        pretrained_window: int = 0,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
    ) -> None:
        super().__init__(
            embed_dims,
            num_heads,
            windowing,
            qkv_bias=False,
            scale=1.0,
            attn_drop_rate=attn_drop_rate,
            proj_drop_rate=proj_drop_rate,
        )
        self.pretrained_window = pretrained_window
        self.logit_scale = nn.Parameter(torch.empty(num_heads, 1, 1))
        self.q_bias = nn.Parameter(torch.empty(embed_dims)) if qkv_bias else None
        self.v_bias = nn.Parameter(torch.empty(embed_dims)) if qkv_bias else None
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(inplace=True), nn.Linear(512, num_heads, bias=False)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit_scale, math.log(10))
        for bias in (self.q_bias, self.v_bias):
            if bias is not None:
                nn.init.zeros_(bias)

    def bias_table(self, window: tuple[int, int]) -> Tensor:
        like = self.logit_scale
        return self._bias(log_spaced_offsets(like, window, self.pretrained_window, like.dtype))

    def full_bias_table(self, used: tuple[int, int]) -> Tensor:
        if self.pretrained_window:
            return super().full_bias_table(used)
        return self._bias(rescaled_offsets(self.logit_scale, self.windowing.geometry.window, used))

    def _bias(self, offsets: Tensor) -> Tensor:
        return self.BIAS_RANGE * torch.sigmoid(at_least_float32(self.cpb_mlp(offsets)))

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        if is_standard(self.qkv, nn.Linear) and self.qkv.bias is None:
            weight, bias = self.qkv.weight, self._qkv_bias()
            if can_fuse(self.windowing.backend, x, weight, bias):
                qkv = native.project(x, weight, bias, None, None, 0.0, (1, 1))
                return self._normalise(qkv, bias)
        return self.finish_projection(*super().project(x))

    def finish_projection(self, qkv: Tensor, padded: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if (bias := self._qkv_bias()) is not None:
            qkv, padded = qkv + bias.to(qkv.dtype), bias if padded is None else padded + bias
        return self._normalise(qkv, padded)

    def _qkv_bias(self) -> Tensor | None:
        if self.q_bias is None or self.v_bias is None:
            return None
        return torch.cat([self.q_bias, torch.zeros_like(self.q_bias), self.v_bias])

    def _normalise(self, qkv: Tensor, padded: Tensor | None) -> tuple[Tensor, Tensor | None]:
        scale = at_least_float32(self.logit_scale).clamp(max=self.MAX_LOGIT_SCALE).exp().flatten()
        normalise = (
            native.cosine if can_fuse(self.windowing.backend, qkv, scale) else normalise_heads
        )
        return normalise(qkv, scale), None if padded is None else normalise_heads(padded, scale)


def _turned(window: tuple[int, int], transposed: bool) -> tuple[int, int]:
    return (window[1], window[0]) if transposed else window
