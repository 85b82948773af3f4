"""Attention whose scores may lack one of their two terms."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.layers.attention import WindowAttentionBase, Windowing
from mmswin.layers.fusion import apply_linear
from mmswin.layers.position_bias import crop_bias_table
from mmswin.ops.precision import at_least_float32, autocast_off
from mmswin.ops.tracing import is_exporting, is_transforming


class AblatedAttention(WindowAttentionBase):
    """Cyclically shifted windows, unless a subclass attends otherwise.

    A term that is left out has no parameters: without the query-key product, ``qkv`` gives values
    alone. Zeros stand in for it.
    """

    def __init__(
        self,
        embed_dims: int,
        num_heads: int,
        windowing: Windowing,
        *,
        use_rel_pos_bias: bool = True,
        use_query_key: bool = True,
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
        self.use_rel_pos_bias, self.use_query_key = use_rel_pos_bias, use_query_key
        if not use_query_key:
            self.qkv = nn.Linear(embed_dims, embed_dims, bias=qkv_bias)
        if use_rel_pos_bias:
            offsets = self.count_offsets(windowing.geometry.window)
            self.relative_position_bias_table = nn.Parameter(torch.empty(offsets, num_heads))
        AblatedAttention.reset_parameters(self)

    def reset_parameters(self) -> None:
        if self.use_rel_pos_bias:
            nn.init.trunc_normal_(self.relative_position_bias_table, std=0.02)

    def count_offsets(self, window: tuple[int, int]) -> int:
        return (2 * window[0] - 1) * (2 * window[1] - 1)

    def bias_table(self, window: tuple[int, int]) -> Tensor:
        if not self.use_rel_pos_bias:
            return self.proj.weight.new_zeros(self.count_offsets(window), self.num_heads)
        table = self.relative_position_bias_table
        return crop_bias_table(table, self.windowing.geometry.window, window)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        projected, padded = super().project(x)
        if self.use_query_key:
            return projected, padded
        zeros = (2 * self.embed_dims, 0)
        return F.pad(projected, zeros), None if padded is None else F.pad(padded, zeros)

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, ...]:
        """``[B, N, 3C]`` to queries, keys and values of ``[B, heads, N, D]``."""
        by_head = qkv.unflatten(2, (3, self.num_heads, self.embed_dims // self.num_heads))
        return by_head.permute(2, 0, 3, 1, 4).unbind(0)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """Softmax attention by torch's SDPA, or spelled out where the reference back end runs."""
        dropout = self.attn_drop_rate if self.training else 0.0
        is_spelled_out = (
            self.windowing.backend == "reference"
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
                    query, key, value, mask, dropout, scale=self.scale
                )
            scores = at_least_float32(query) * self.scale @ at_least_float32(key).transpose(-1, -2)
            weights = (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1)
            return (F.dropout(weights, dropout) @ at_least_float32(value)).to(value.dtype)

    def project_out(self, attended: Tensor) -> Tensor:
        return self.proj_drop(apply_linear(self.proj, attended, self.windowing.backend))
