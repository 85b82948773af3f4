"""From an image to a map of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.layers.fusion import apply_norm, can_fuse, is_standard
from mmswin.ops import native
from mmswin.ops.precision import at_least_float32
from mmswin.ops.tracing import is_tracing, may_be_exporting


class PatchEmbed(nn.Module):
    """Project each patch of ``[B, C, H, W]``, padded at the bottom and right, to one token."""

    def __init__(
        self,
        in_channels: int,
        embed_dims: int,
        patch_size: tuple[int, int],
        norm: nn.Module | None,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.backend = backend
        self.patch_size = patch_size
        self.projection = nn.Conv2d(in_channels, embed_dims, patch_size, stride=patch_size)
        self.norm = norm

    def forward(self, image: Tensor) -> Tensor:
        tokens = self._project(image)
        return (
            tokens.contiguous()
            if self.norm is None
            else apply_norm(self.norm, tokens, self.backend)
        )

    def _project(self, image: Tensor) -> Tensor:
        conv = self.projection
        if self._is_patch_convolution(conv) and can_fuse(
            self.backend, image, conv.weight, conv.bias
        ):
            pixels, weight = image.permute(0, 2, 3, 1), conv.weight.flatten(1)
            return native.project(pixels, weight, conv.bias, None, None, 0.0, self.patch_size)
        rows, columns = self.patch_size
        if is_tracing() or image.shape[2] % rows or image.shape[3] % columns:
            # The convolution ignores whatever does not fill a patch, so this suits every size.
            image = F.pad(image, (0, columns - 1, 0, rows - 1))
        if is_tracing() and not may_be_exporting():
            # Inductor takes this layout anyway. If that changes what backward was recorded with,
            # it compiles a training step for each size.
            image = image.contiguous(memory_format=torch.channels_last)
        return conv(image).permute(0, 2, 3, 1)

    def _is_patch_convolution(self, conv: nn.Module) -> bool:
        return (
            is_standard(conv, nn.Conv2d)
            and conv.kernel_size == conv.stride == self.patch_size
            and (conv.padding, conv.dilation, conv.groups) == ((0, 0), (1, 1), 1)
        )


def resize_position_embedding(
    embedding: Tensor, grid: tuple[int, int], size: tuple[int, int]
) -> Tensor:
    """Fit ``[1, L, C]`` positions learned on ``grid`` to a map: ``[1, *size, C]``, bicubically."""
    positions = embedding.unflatten(1, grid)
    if not is_tracing() and size == grid:
        return positions
    planes = at_least_float32(positions.permute(0, 3, 1, 2))
    resized = F.interpolate(planes, size=size, mode="bicubic", align_corners=False)
    return resized.permute(0, 2, 3, 1).to(embedding.dtype)
