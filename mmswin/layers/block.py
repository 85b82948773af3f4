"""The transformer block: attention and a feed-forward network, each on a residual branch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class FeedForward(nn.Module):
    """Two linear layers with an activation between them."""

    def __init__(
        self, embed_dims: int, hidden_dims: int, activation: nn.Module, drop_rate: float = 0.0
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Sequential(nn.Linear(embed_dims, hidden_dims), activation, nn.Dropout(drop_rate)),
            nn.Linear(hidden_dims, embed_dims),
            nn.Dropout(drop_rate),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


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
            return checkpoint(self._branches, x, use_reentrant=False)
        return self._branches(x)

    def _branches(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _add(self, x: Tensor, branch: Tensor) -> Tensor:
        """The residual sum, with stochastic depth: a sample keeps or loses its whole branch."""
        if not self.training or self.drop_path_rate == 0:
            return x + branch
        keep = 1 - self.drop_path_rate
        # Drawn in float32, since half precision would bias the rate.
        kept = torch.rand(x.shape[0], 1, 1, 1, device=x.device) >= self.drop_path_rate
        return torch.addcmul(x, branch, kept.to(x.dtype), value=1 / keep if keep else 0)

    def extra_repr(self) -> str:
        return f"drop_path_rate={self.drop_path_rate:.3g}"


class PreNormBlock(_Block):
    """Swin V1: each branch normalises its input."""

    def _branches(self, x: Tensor) -> Tensor:
        x = self._add(x, self.attn(self.norm1(x)))
        return self._add(x, self.ffn(self.norm2(x)))


class PostNormBlock(_Block):
    """Swin V2: each branch normalises its output."""

    def _branches(self, x: Tensor) -> Tensor:
        x = self._add(x, self.norm1(self.attn(x)))
        return self._add(x, self.norm2(self.ffn(x)))
