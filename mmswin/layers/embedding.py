"""From an image to a map of tokens."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.ops.precision import at_least_float32
from mmswin.ops.tracing import is_tracing


class PatchEmbed(nn.Module):
    """Project each patch of ``[B, C, H, W]``, padded at the bottom and right, to one token."""

    def __init__(
        self, in_channels: int, embed_dims: int, patch_size: tuple[int, int], norm: nn.Module | None
    ) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.projection = nn.Conv2d(in_channels, embed_dims, patch_size, stride=patch_size)
        self.norm = norm

    def forward(self, image: Tensor) -> Tensor:
        rows, columns = self.patch_size
        if is_tracing() or image.shape[2] % rows or image.shape[3] % columns:
            # The convolution ignores whatever does not fill a patch, so this suits every size.
            image = F.pad(image, (0, columns - 1, 0, rows - 1))
        tokens = self.projection(image).permute(0, 2, 3, 1)
        return tokens.contiguous() if self.norm is None else self.norm(tokens)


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
