"""From patches to tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import GSet, Representation
from mmswin.equivariant.layers.constant import Constant
from mmswin.equivariant.layers.linear import IrrepLinear


class GSetLinear(nn.Module):
    """The most general equivariant linear map from ``[..., points, channels]`` on a G-set."""

    def __init__(
        self, points: GSet, channels: int, target: Representation, bias: bool = True
    ) -> None:
        super().__init__()
        content, transform = points.fourier()
        self.transform = Constant(transform)
        self.linear = IrrepLinear(content * channels, target, bias)

    def forward(self, values: Tensor) -> Tensor:
        weight, bias = self.dense()
        return F.linear(values.flatten(-2), weight.flatten(1), bias)

    def dense(self) -> tuple[Tensor, Tensor | None]:
        """The ``[outputs, points, channels]`` weight, and the bias.

        The Fourier transform is folded into the weight, which costs less than one of every patch.
        """
        weight, bias = self.linear.dense()
        transform = self.transform.value
        return torch.einsum(
            "orc,rp->opc", weight.unflatten(1, (len(transform), -1)), transform
        ), bias

    def load_dense(self, weight: Tensor, bias: Tensor | None = None) -> None:
        coefficients = torch.einsum("opc,rp->orc", weight, self.transform.value)
        self.linear.load_dense(coefficients.flatten(1), bias)


class TokenEmbedding(nn.Module):
    """``[B, patches, pixels, channels]`` to a class token followed by one token for each patch."""

    def __init__(self, pixels: GSet, centres: GSet, channels: int, target: Representation) -> None:
        super().__init__()
        self.patch = GSetLinear(pixels, channels, target)
        # Encodings with p(g a) = g p(a) are the columns of an equivariant map from the centres.
        # That is the average of a free table over the group, without its redundant parameters.
        self.position = GSetLinear(centres, 1, target, bias=False)
        self.cls_token = nn.Parameter(torch.empty(target.multiplicities[0]))
        self.position.linear.reset_parameters(gain=0.02 * len(centres) ** 0.5)
        nn.init.normal_(self.cls_token, std=0.02)

    def forward(self, patches: Tensor) -> Tensor:
        tokens = self.patch(patches) + self.position.dense()[0][..., 0].T
        cls_token = F.pad(self.cls_token, (0, tokens.shape[-1] - len(self.cls_token)))
        return torch.cat([cls_token.expand(tokens.shape[0], 1, -1), tokens], dim=1)
