"""Patch embedding and merging, each in every orientation's own frame."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.swin import fused
from mmswin.equivariant.swin.frames import frames_of
from mmswin.layers import PatchEmbed, apply_norm
from mmswin.layers.fusion import apply_linear, can_fuse
from mmswin.layers.merging import join_neighbours
from mmswin.ops import native
from mmswin.ops.tracing import is_tracing


class FramedPatchEmbed(PatchEmbed):
    """The ordinary embedding of every turn of the image, turned back."""

    def __init__(
        self,
        group: Group,
        in_channels: int,
        fields: int,
        patch_size: tuple[int, int],
        norm: nn.Module | None,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(in_channels, fields, patch_size, norm, backend=backend)
        self.group, self.frames = group, frames_of(group)

    def dense(self) -> tuple[Tensor, Tensor | None]:
        """The one convolution that does the same on an image of whole patches."""
        kernel, bias = self.projection.weight, self.projection.bias
        kernels = torch.cat([turn_image(element, kernel) for element in self.group.elements])
        return kernels, None if bias is None else bias.repeat(len(self.group))

    def _project(self, image: Tensor) -> Tensor:
        pixels, (rows, columns) = image.permute(0, 2, 3, 1), self.patch_size
        is_whole = not (is_tracing() or image.shape[2] % rows or image.shape[3] % columns)
        if not (is_whole and self._is_patch_convolution(self.projection)):
            project = super()._project
            copies = pixels.repeat(1, 1, 1, len(self.frames.flips))
            return self.frames.apply(lambda each: project(each.permute(0, 3, 1, 2)), copies)
        kernel, bias = self.dense()
        if can_fuse(self.backend, image, kernel, bias):
            return native.project(pixels, kernel.flatten(1), bias, None, None, 0.0, self.patch_size)
        return F.conv2d(image, kernel, bias, stride=self.patch_size).permute(0, 2, 3, 1)


class FramedPatchMerging(nn.Module):
    """Join each 2x2 neighbourhood in every frame, and project it from 4c to 2c fields."""

    def __init__(
        self,
        group: Group,
        norm: nn.Module | None,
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
        x = self.frames.apply(lambda each: join_neighbours(each, self.stride), x)
        before, after = (None, self.norm) if self.post_norm else (self.norm, None)
        if fused.can_run(self.backend, x, before, self.reduction):
            x = fused.run(x, before, self.reduction)
        else:
            x = x if before is None else apply_norm(before, x, self.backend)
            x = apply_linear(self.reduction, x, self.backend)
        return x if after is None else apply_norm(after, x, self.backend)
