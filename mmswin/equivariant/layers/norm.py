"""Layer normalisation that commutes with the group."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Representation
from mmswin.equivariant.layers.constant import Constant
from mmswin.ops.precision import at_least_float32


class IrrepNorm(nn.Module):
    """Centre the trivial irrep, divide by the whole token's RMS, and scale each copy.

    On regular features the first two steps are LayerNorm's. ``centred`` limits the centring to the
    first trivial copies: a restricted model centres only what its parent did.
    """

    def __init__(
        self, representation: Representation, centred: int | None = None, eps: float = 1e-5
    ) -> None:
        super().__init__()
        trivial = representation.multiplicities[0]
        self.centred, self.eps = trivial if centred is None else centred, eps
        self.weight = nn.Parameter(torch.ones(sum(representation.multiplicities)))
        self.bias = nn.Parameter(torch.zeros(trivial))
        self.copy_of_channel = Constant(representation.copy_of_channel())

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def per_channel(self) -> tuple[Tensor, Tensor]:
        """The gain and the bias of every channel."""
        gain = self.weight[self.copy_of_channel.value]
        return gain, F.pad(self.bias, (0, len(gain) - len(self.bias)))

    def forward(self, x: Tensor) -> Tensor:
        gain, bias = self.per_channel()
        width = x.shape[-1]
        if self.centred == width:
            return F.layer_norm(x, (width,), gain, bias, self.eps)
        trivial, rest = at_least_float32(x).split([self.centred, width - self.centred], dim=-1)
        centred = torch.cat([trivial - trivial.mean(-1, keepdim=True), rest], dim=-1)
        scale = (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return torch.addcmul(bias, centred * scale, gain).to(x.dtype)
