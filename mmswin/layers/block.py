"""The transformer block: attention and a feed-forward network, each on a residual branch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmswin.layers.attention import WindowAttention
from mmswin.layers.fusion import (
    Kind,
    apply_norm,
    can_fuse,
    is_idle_dropout,
    is_standard,
    is_standard_norm,
    with_fixed_choices,
)
from mmswin.ops import native


class FeedForward(nn.Module):
    """Two linear layers with an activation between them."""

    def __init__(
        self,
        embed_dims: int,
        hidden_dims: int,
        activation: nn.Module,
        drop_rate: float = 0.0,
        *,
        make_linear: Callable[[int, int], nn.Module] = nn.Linear,
        make_dropout: Callable[[float], nn.Module] = nn.Dropout,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Sequential(
                make_linear(embed_dims, hidden_dims), activation, make_dropout(drop_rate)
            ),
            make_linear(hidden_dims, embed_dims),
            make_dropout(drop_rate),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def fused(self, x: Tensor, backend: str) -> Tensor | None:
        """``self(x)`` as one native operator, if one can stand in."""
        linears = self._standard_linears()
        if linears is None or not can_fuse(backend, x, *linears):
            return None
        return native.feed_forward(x, *linears, None, None, None, 0.0)

    def fused_branch(
        self,
        x: Tensor,
        norm: nn.Module,
        draw_scale: Callable[[Tensor], Tensor | None],
        backend: str,
    ) -> Tensor | None:
        """``x + draw_scale(x) * self(norm(x))`` as one native operator, if one can stand in."""
        linears = self._standard_linears()
        if linears is None or not is_standard_norm(norm):
            return None
        if not can_fuse(backend, x, *linears, norm.weight, norm.bias):
            return None
        return native.feed_forward(x, *linears, norm.weight, norm.bias, draw_scale(x), norm.eps)

    def _standard_linears(self) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None] | None:
        if (linears := self.around_gelu(nn.Linear, nn.Dropout)) is None:
            return None
        up, down = linears
        return up.weight, up.bias, down.weight, down.bias

    def around_gelu(self, linear: type[Kind], idle: type[nn.Dropout]) -> tuple[Kind, Kind] | None:
        """Both layers, if the network does nothing but apply two of this class around a GELU."""
        if not (is_standard(self.layers, nn.Sequential) and len(self.layers) == 3):
            return None
        first, down, dropout = self.layers
        if not (is_standard(first, nn.Sequential) and len(first) == 3):
            return None
        up, activation, inner_dropout = first
        if (
            is_standard(up, linear)
            and is_standard(down, linear)
            and is_standard(activation, nn.GELU)
            and activation.approximate == "none"
            and is_idle_dropout(inner_dropout, idle)
            and is_idle_dropout(dropout, idle)
        ):
            return up, down
        return None


class _AttentionHolder(nn.Module):
    """Puts the attention layer under the name ``w_msa``."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.w_msa = attention

    def forward(self, x: Tensor) -> Tensor:
        return self.w_msa(x)


class _Block(nn.Module):
    def __init__(
        self,
        attention: nn.Module,
        ffn: nn.Module,
        make_norm: Callable[[], nn.Module],
        *,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.drop_path_rate = drop_path_rate
        self.with_cp = with_cp
        # In OpenMMLab's order, which a saved optimiser state relies on.
        self.norm1 = make_norm()
        self.attn = _AttentionHolder(attention)
        self.norm2 = make_norm()
        self.ffn = ffn

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            # The re-entrant kind skips a block whose input is frozen, and breaks DDP.
            return checkpoint(with_fixed_choices(self._branches), x, use_reentrant=False)
        return self._branches(x)

    def _branches(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _backend(self) -> str:
        """The attention layer's back end, which also says whether the rest may run natively."""
        windowing = getattr(getattr(self.attn, "w_msa", None), "windowing", None)
        return "auto" if windowing is None else windowing.backend

    def _draw_kept(self, x: Tensor) -> tuple[Tensor | None, float]:
        """Stochastic depth: the samples that keep their branch, and the factor on it."""
        if not self.training or self.drop_path_rate == 0:
            return None, 1.0
        keep = 1 - self.drop_path_rate
        # Drawn in float32, since half precision would bias the rate.
        kept = torch.rand(x.shape[0], dtype=torch.float32, device=x.device) >= self.drop_path_rate
        return kept.to(x.dtype), 1 / keep if keep else 0.0

    def _add(self, x: Tensor, branch: Tensor) -> Tensor:
        kept, factor = self._draw_kept(x)
        if kept is None:
            return x + branch
        return torch.addcmul(x, branch, kept[:, None, None, None], value=factor)

    def _feed_forward(self, x: Tensor, backend: str) -> Tensor:
        fused = self.ffn.fused(x, backend) if is_standard(self.ffn, FeedForward) else None
        return self.ffn(x) if fused is None else fused

    def extra_repr(self) -> str:
        return f"drop_path_rate={self.drop_path_rate:.3g}"


class PreNormBlock(_Block):
    """Swin V1: each branch normalises its input."""

    def _branches(self, x: Tensor) -> Tensor:
        backend = self._backend()
        if can_fuse(backend, x):
            return self._feed_forward_branch(self._attention_branch(x, backend), backend)
        x = self._add(x, self.attn(self.norm1(x)))
        return self._add(x, self.ffn(self.norm2(x)))

    def _attention_branch(self, x: Tensor, backend: str) -> Tensor:
        holder = self.attn
        if is_standard(holder, _AttentionHolder) and is_standard(holder.w_msa, WindowAttention):
            fused = holder.w_msa.fused_branch(x, self.norm1, self._branch_scale)
            if fused is not None:
                return fused
        return self._add(x, holder(apply_norm(self.norm1, x, backend)))

    def _feed_forward_branch(self, x: Tensor, backend: str) -> Tensor:
        if is_standard(self.ffn, FeedForward):
            fused = self.ffn.fused_branch(x, self.norm2, self._branch_scale, backend)
            if fused is not None:
                return fused
        return self._add(x, self._feed_forward(apply_norm(self.norm2, x, backend), backend))

    def _branch_scale(self, x: Tensor) -> Tensor | None:
        kept, factor = self._draw_kept(x)
        return None if kept is None else kept * factor


class PostNormBlock(_Block):
    """Swin V2: each branch normalises its output."""

    def _branches(self, x: Tensor) -> Tensor:
        backend = self._backend()
        x = self._add(x, apply_norm(self.norm1, self.attn(x), backend))
        return self._add(x, apply_norm(self.norm2, self._feed_forward(x, backend), backend))
