"""mmcv's convolution with its norm and activation, of which most necks and heads are made."""

from typing import Any

from mmcv import cnn
from torch import Tensor, nn

from mmswin.acceleration.classes import accelerates
from mmswin.acceleration.layers import convolve, is_convolution, is_plain
from mmswin.acceleration.maps import can_take, channels_last, laid_out_as
from mmswin.ops.overrides import is_patched, is_standard


@accelerates()
class ConvModule(cnn.ConvModule):
    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        if not (activate and norm and can_take(x) and not is_patched(self) and self.is_fusable()):
            return super().forward(x, activate, norm)
        return laid_out_as(x, self.fused(channels_last(x)))

    def is_fusable(self) -> bool:
        return (
            self.order == ("conv", "norm", "act")
            and not self.with_explicit_padding
            and is_convolution(self.conv)
            and (not self.with_activation or is_plain(self.activate, nn.ReLU))
        )

    def fused(
        self, x: Tensor, weight: Tensor | None = None, addend: Tensor | None = None
    ) -> Tensor:
        """On ``[B, H, W, C]``. With a part of the weight, ``addend`` is what the rest gives."""
        weight = self.conv.weight if weight is None else weight
        norm = self.norm if self.with_norm else None
        return convolve(x, weight, self.conv.bias, norm, self.with_activation, addend)


def are_fusable(*modules: Any) -> bool:
    """Whether each one's ``fused`` may stand in for a call of it."""
    return all(is_standard(each, ConvModule) and each.is_fusable() for each in modules)
