"""The attention layers of V1 and V2: projections and position bias around ``window_attention``."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.layers.position_bias import crop_bias_table, log_spaced_offsets
from mmswin.ops import WindowGeometry, window_attention
from mmswin.ops.precision import at_least_float32


class Windowing(NamedTuple):
    """Where a layer attends, and with which back end."""

    geometry: WindowGeometry
    small_map: str = "shift"
    backend: str = "auto"


class _WindowAttentionBase(nn.Module):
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
        self.qkv = nn.Linear(embed_dims, 3 * embed_dims, bias=qkv_bias)
        self.proj = nn.Linear(embed_dims, embed_dims)
        self.proj_drop = nn.Dropout(proj_drop_rate)

    def bias_table(self, window: tuple[int, int]) -> Tensor:
        """The bias of each offset in ``window``, for each head."""
        raise NotImplementedError

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The queries, keys and values of ``x``, and those of a padded (zero) token."""
        if type(self.qkv) is nn.Linear:
            return self.qkv(x), self.qkv.bias
        # A replaced projection (an adapter, a quantised layer) may keep its bias anywhere.
        padded = self.qkv(x.new_zeros(1, 1, 1, self.embed_dims)).flatten()
        return self.qkv(x), padded

    def forward(self, x: Tensor) -> Tensor:
        geometry, small_map, backend = self.windowing
        geometry = geometry.for_map(x.shape[1], x.shape[2], small_map)
        qkv, pad_value = self.project(x)
        attended = window_attention(
            qkv,
            self.bias_table(geometry.window),
            geometry,
            pad_value=pad_value,
            scale=self.scale,
            dropout_p=self.attn_drop_rate if self.training else 0.0,
            backend=backend,
        )
        return self.proj_drop(self.proj(attended))

    def extra_repr(self) -> str:
        geometry = self.windowing.geometry
        return f"heads={self.num_heads}, window={geometry.window}, shift={geometry.shift}"


class WindowAttention(_WindowAttentionBase):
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


class CosineWindowAttention(_WindowAttentionBase):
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
        offsets = log_spaced_offsets(like, window, self.pretrained_window, like.dtype)
        return self.BIAS_RANGE * torch.sigmoid(at_least_float32(self.cpb_mlp(offsets)))

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        qkv, padded = super().project(x)
        if self.q_bias is not None and self.v_bias is not None:
            bias = torch.cat([self.q_bias, torch.zeros_like(self.q_bias), self.v_bias])
            qkv = qkv + bias.to(qkv.dtype)
            padded = bias if padded is None else padded + bias
        return self._normalise(qkv), None if padded is None else self._normalise(padded)

    def _normalise(self, qkv: Tensor) -> Tensor:
        """Scale queries and keys so that their plain dot product is V2's logit.

        In float32: a padded key is zero, and half precision rounds the guard against 0/0 to zero.
        """
        shape = (3, self.num_heads, self.embed_dims // self.num_heads)
        query, key, value = qkv.unflatten(-1, shape).unbind(-3)
        scale = at_least_float32(self.logit_scale).clamp(max=self.MAX_LOGIT_SCALE).exp()
        query = F.normalize(at_least_float32(query), dim=-1) * scale.view(self.num_heads, 1)
        key = F.normalize(at_least_float32(key), dim=-1)
        return torch.stack([query.to(qkv.dtype), key.to(qkv.dtype), value], dim=-3).flatten(-3)
