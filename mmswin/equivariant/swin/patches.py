"""Patch embedding and merging, each in every orientation's own frame."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.backbones.swin import PatchEmbed
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.swin.frames import frames_of
from mmswin.ops import native
from mmswin.ops.fusion import (
    apply_norm,
    apply_patch_convolution,
    can_fuse,
    fuse,
    is_patch_convolution,
)
from mmswin.ops.patches import join_neighbours
from mmswin.ops.tracing import is_tracing

# The spread of the embedding's first bias, and of what the norm passes on of it. A patch's is 0.6.
_BIAS, _KEPT_BIAS = 4.0, 0.5
_LEAST_FIELDS = 5  # three colours, and the two directions that the norm removes


class FramedPatchEmbed(PatchEmbed):
    """The ordinary embedding of every turn of the image, turned back."""

    def __init__(
        self,
        group: Group,
        in_channels: int,
        fields: int,
        patch_size: tuple[int, int],
        norm: nn.Module,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(in_channels, fields, patch_size, norm, backend)
        self.group, self.frames = group, frames_of(group)

    def forward(self, image: Tensor) -> Tensor:
        return apply_norm(self.norm, self._project(image), self.backend).contiguous()

    @torch.no_grad()
    def start_norm_linear(self) -> None:
        """Initialise so that the norm passes on a patch's brightness, and not just its sign.

        A flat patch is the same in every orientation, so its token has only one value for each
        field, and a norm divides them by their size. A large bias makes that size nearly constant.
        The norm's own gain and bias undo the rest, but leave a little for the later norms' sake.
        """
        bias = self.projection.bias
        if not isinstance(self.norm, nn.LayerNorm) or bias is None or len(bias) < _LEAST_FIELDS:
            return
        ramp = torch.linspace(-1, 1, len(bias), device=bias.device)
        direction = F.layer_norm(ramp, ramp.shape)
        bias.copy_(_BIAS * direction)
        self.norm.weight.fill_(_BIAS)
        self.norm.bias.copy_((_KEPT_BIAS - _BIAS) * direction)

    def dense(self) -> tuple[Tensor, Tensor | None]:
        """The one convolution that does the same on an image of whole patches."""
        kernel, bias = self.projection.weight, self.projection.bias
        kernels = torch.cat([turn_image(element, kernel) for element in self.group.elements])
        return kernels, None if bias is None else bias.repeat(len(self.group))

    def _project(self, image: Tensor) -> Tensor:
        pixels, (rows, columns) = image.permute(0, 2, 3, 1), self.patch_size
        is_whole = not (is_tracing() or image.shape[2] % rows or image.shape[3] % columns)
        if not (is_whole and is_patch_convolution(self.projection, self.patch_size)):
            copies = pixels.repeat(1, 1, 1, len(self.frames.flips))
            return self.frames.apply(self._project_upright, copies)
        kernel, bias = self.dense()
        if can_fuse(self.backend, image, kernel, bias):
            return native.project(pixels, kernel.flatten(1), bias, None, None, 0.0, self.patch_size)
        return F.conv2d(image, kernel, bias, stride=self.patch_size).permute(0, 2, 3, 1)

    def _project_upright(self, pixels: Tensor) -> Tensor:
        image = pixels.permute(0, 3, 1, 2)
        return apply_patch_convolution(self.projection, image, self.patch_size, self.backend)


class FramedPatchMerging(nn.Module):
    """Join each 2x2 neighbourhood in every frame, and project it from 4c to 2c fields."""

    def __init__(
        self,
        group: Group,
        norm: nn.Module,
        reduction: nn.Module,
        *,
        stride: int = 2,
        post_norm: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.frames, self.backend = frames_of(group), backend
        self.stride, self.post_norm = stride, post_norm
        self.norm, self.reduction = norm, reduction

    def forward(self, x: Tensor) -> Tensor:
        if (fused := fuse(self, x)) is not None:
            return fused
        x = self.join(x)
        return self.norm(self.reduction(x)) if self.post_norm else self.reduction(self.norm(x))

    def join(self, x: Tensor) -> Tensor:
        return self.frames.apply(lambda each: join_neighbours(each, self.stride), x)
