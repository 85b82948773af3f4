"""Attention whose scores may lack one of their two terms."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.ops import WindowGeometry, window_attention
from mmswin.ops.fusion import apply_linear, project_padding
from mmswin.ops.precision import at_least_float32, autocast_off
from mmswin.ops.tracing import is_exporting, is_transforming


class AblatedAttention(nn.Module):
    """Cyclically shifted windows, unless a subclass attends otherwise.

    It takes the arguments of ``WindowAttention``. A term that is left out has no parameters:
    without the query-key product, ``qkv`` gives values alone. Zeros stand in for it.
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        geometry: WindowGeometry,
        *,
        use_rel_pos_bias: bool,
        use_query_key: bool,
        qkv_bias: bool,
        qk_scale: float | None,
        attn_drop_rate: float,
        proj_drop_rate: float,
        small_map: str,
        backend: str,
    ) -> None:
        super().__init__()
        self.channels, self.num_heads, self.geometry = channels, num_heads, geometry
        self.use_rel_pos_bias, self.use_query_key = use_rel_pos_bias, use_query_key
        self.scale = qk_scale or (channels // num_heads) ** -0.5
        self.attn_drop_rate, self.small_map, self.backend = attn_drop_rate, small_map, backend
        self.qkv = nn.Linear(channels, (3 if use_query_key else 1) * channels, bias=qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(proj_drop_rate)
        if use_rel_pos_bias:
            self.relative_position_bias_table = nn.Parameter(torch.empty(self.offsets, num_heads))
        AblatedAttention.reset_parameters(self)

    def reset_parameters(self) -> None:
        if self.use_rel_pos_bias:
            nn.init.trunc_normal_(self.relative_position_bias_table, std=0.02)

    @property
    def offsets(self) -> int:
        rows, columns = self.geometry.window
        return (2 * rows - 1) * (2 * columns - 1)

    @property
    def dropout_p(self) -> float:
        return self.attn_drop_rate if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        qkv, padding = self.project(x)
        attended = window_attention(
            qkv,
            self.bias_table(),
            self.geometry,
            pad_value=padding,
            scale=self.scale,
            dropout_p=self.dropout_p,
            small_map=self.small_map,
            backend=self.backend,
        )
        return self.project_out(attended)

    def bias_table(self) -> Tensor:
        if self.use_rel_pos_bias:
            return self.relative_position_bias_table
        return self.proj.weight.new_zeros(self.offsets, self.num_heads)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The queries, keys and values of ``x``, and those of its padding."""
        padding = project_padding(self.qkv, x)
        projected = apply_linear(self.qkv, x, self.backend)
        if self.use_query_key:
            return projected, padding
        zeros = (2 * self.channels, 0)
        return F.pad(projected, zeros), None if padding is None else F.pad(padding, zeros)

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, ...]:
        """``[B, N, 3C]`` to queries, keys and values of ``[B, heads, N, D]``."""
        by_head = qkv.unflatten(2, (3, self.num_heads, self.channels // self.num_heads))
        return by_head.permute(2, 0, 3, 1, 4).unbind(0)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """Softmax attention by torch's SDPA, or spelled out where the reference back end runs."""
        is_spelled_out = (
            self.backend in ("reference", "graph")
            or is_exporting()
            or is_transforming()
            or query.shape[0] == 0
            # CUDA's kernel cannot give a gradient to the bias alone.
            or (bias is not None and bias.requires_grad and not query.requires_grad)
        )
        with autocast_off(query):
            if not is_spelled_out:
                mask = None if bias is None else bias.to(query.dtype)
                return F.scaled_dot_product_attention(
                    query, key, value, mask, self.dropout_p, scale=self.scale
                )
            scores = at_least_float32(query) * self.scale @ at_least_float32(key).transpose(-1, -2)
            weights = (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1)
            return (F.dropout(weights, self.dropout_p) @ at_least_float32(value)).to(value.dtype)

    def project_out(self, attended: Tensor) -> Tensor:
        return self.proj_drop(apply_linear(self.proj, attended, self.backend))

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}, window={self.geometry.window}, shift={self.geometry.shift}"
