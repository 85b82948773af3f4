"""A norm, dropout and an MLP that treat all orientations of a field alike."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.ops import native
from mmswin.ops.fusion import can_fuse

MakeLinear = Callable[[int, int, bool], nn.Module]

NORM_SCOPES = ("joint", "slice")


class FieldNorm(nn.LayerNorm):
    """A gain and bias for each field. Statistics span all orientations if ``joint``, else each."""

    def __init__(
        self, orientations: int, fields: int, *, joint: bool, eps: float, backend: str = "auto"
    ) -> None:
        super().__init__(fields, eps)
        self.orientations, self.joint, self.backend = orientations, joint, backend

    def per_channel(self) -> tuple[Tensor, Tensor]:
        return self.weight.repeat(self.orientations), self.bias.repeat(self.orientations)

    def forward(self, x: Tensor) -> Tensor:
        if self.joint:
            return self._normalise(x, *self.per_channel())
        slices = x.unflatten(-1, (self.orientations, -1)).flatten(-3, -2)
        return self._normalise(slices, self.weight, self.bias).reshape(x.shape)

    def _normalise(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if can_fuse(self.backend, x, weight, bias):
            return native.layer_norm(x, weight, bias, self.eps, False)
        return F.layer_norm(x, weight.shape, weight, bias, self.eps)


class FieldDropout(nn.Dropout):
    """Drops a field in all orientations and places at once: a finer mask would not turn."""

    def __init__(self, orientations: int, p: float) -> None:
        super().__init__(p)
        self.orientations = orientations

    def forward(self, x: Tensor) -> Tensor:
        if self.p == 0 or not self.training:
            return x
        kept = super().forward(x.new_ones(x.shape[0], 1, 1, x.shape[3] // self.orientations))
        return x * kept.repeat(1, 1, 1, self.orientations)


class FieldFeedForward(nn.Module):
    """Swin's ``FeedForward``, under the same names, from layers on fields."""

    def __init__(
        self, up: nn.Module, activation: nn.Module, down: nn.Module, orientations: int, p: float
    ) -> None:
        super().__init__()
        first = nn.Sequential(up, activation, FieldDropout(orientations, p))
        self.layers = nn.Sequential(first, down, FieldDropout(orientations, p))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
