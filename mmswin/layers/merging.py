"""Patch merging: the step from one stage's map to the next, half as fine and twice as wide."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.layers.fusion import apply_linear, apply_norm, can_fuse, is_standard, is_standard_norm
from mmswin.ops import native
from mmswin.ops.tracing import is_tracing


class PatchMerging(nn.Module):
    """Join each 2x2 neighbourhood and project it from 4C to 2C channels.

    V1 normalises before the projection and V2 (``post_norm``) after it.
    """

    def __init__(
        self,
        in_channels: int,
        make_norm: Callable[[int], nn.Module] | None,
        *,
        stride: int = 2,
        post_norm: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.backend = backend
        self.stride = stride
        self.post_norm = post_norm
        self.norm = make_norm((2 if post_norm else 4) * in_channels) if make_norm else None
        self.reduction = nn.Linear(4 * in_channels, 2 * in_channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.post_norm and self.norm is not None:
            return apply_norm(self.norm, self._reduce(x, None), self.backend)
        return self._reduce(x, self.norm)

    def _reduce(self, x: Tensor, norm: nn.Module | None) -> Tensor:
        linear, backend = self.reduction, self.backend
        if self.stride == 2 and is_standard(linear, nn.Linear):
            weights = (linear.weight, linear.bias)
            if norm is None and can_fuse(backend, x, *weights):
                return native.project(x, *weights, None, None, 0.0, (2, 2))
            if is_standard_norm(norm) and can_fuse(backend, x, *weights, norm.weight, norm.bias):
                return native.project(x, *weights, norm.weight, norm.bias, norm.eps, (2, 2))
        x = join_neighbours(x, self.stride)
        return apply_linear(linear, x if norm is None else apply_norm(norm, x, backend), backend)


def join_neighbours(x: Tensor, stride: int) -> Tensor:
    """``[B, H, W, C]`` to ``[B, ceil(H / stride), ceil(W / stride), 4C]``, padded with zeros.

    The order is OpenMMLab's: for each channel, top-left, top-right, bottom-left, bottom-right.
    """
    batch, height, width, channels = x.shape
    if stride == 2 and not is_tracing():
        if height % 2 or width % 2:
            x = F.pad(x, (0, 0, 0, width % 2, 0, height % 2))
        cells = x.reshape(batch, (height + 1) // 2, 2, (width + 1) // 2, 2, channels)
        return cells.permute(0, 1, 3, 5, 2, 4).flatten(3)
    cells = F.pad(x, (0, 0, 0, 1, 0, 1)).reshape(batch, (height + 1) * (width + 1), channels)
    rows = torch.arange((height + stride - 1) // stride, device=x.device) * stride
    columns = torch.arange((width + stride - 1) // stride, device=x.device) * stride
    step = torch.arange(2, device=x.device)
    corners = (step[:, None] * (width + 1) + step).reshape(4)
    places = (rows[:, None] * (width + 1) + columns)[:, :, None] + corners
    return cells[:, places].transpose(3, 4).flatten(3)
