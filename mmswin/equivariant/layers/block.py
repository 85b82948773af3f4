"""The equivariant transformer block."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.layers.activation import FourierActivation
from mmswin.equivariant.layers.attention import EquivariantAttention
from mmswin.equivariant.layers.linear import IrrepLinear


class EquivariantBlock(nn.Module):
    """Attention and an MLP, each on a residual branch that normalises its input."""

    def __init__(
        self,
        attention: EquivariantAttention,
        activation: FourierActivation,
        make_norm: Callable[[], nn.Module],
        drop_path_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.drop_path_rate = drop_path_rate
        self.norm1 = make_norm()
        self.attn = attention
        self.norm2 = make_norm()
        self.up = IrrepLinear(attention.proj.target, activation.representation)
        self.activation = activation
        self.down = IrrepLinear(activation.representation, attention.proj.target)

    def forward(self, x: Tensor) -> Tensor:
        x = self._add(x, self.attn(self.norm1(x)))
        return self._add(x, self.down(self.activation(self.up(self.norm2(x)))))

    def _add(self, x: Tensor, branch: Tensor) -> Tensor:
        if not self.training or self.drop_path_rate == 0:
            return x + branch
        # One draw for a whole image: a finer mask would not turn with it.
        return x.addcmul(branch, F.dropout(x.new_ones(x.shape[0], 1, 1), self.drop_path_rate))

    def extra_repr(self) -> str:
        return f"drop_path_rate={self.drop_path_rate:.3g}"
