"""Cutting maps into patches, and fitting positions to them, at any size and in recorded graphs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.precision import at_least_float32
from mmswin.ops.tracing import is_tracing, may_be_exporting


def pad_to_patches(image: Tensor, patch_size: tuple[int, int]) -> Tensor:
    """``[B, C, H, W]`` with zeros at the bottom and right, for a convolution of this stride."""
    rows, columns = patch_size
    if is_tracing() or image.shape[2] % rows or image.shape[3] % columns:
        # The convolution ignores whatever does not fill a patch, so this suits every size.
        image = F.pad(image, (0, columns - 1, 0, rows - 1))
    if is_tracing() and not may_be_exporting():
        # Inductor takes this layout anyway. If that changes what backward was recorded with, it
        # compiles a training step for each size.
        image = image.contiguous(memory_format=torch.channels_last)
    return image


def join_neighbours(x: Tensor, stride: int) -> Tensor:
    """``[B, H, W, C]`` to ``[B, ceil(H / stride), ceil(W / stride), 4C]``, padded with zeros.

    The order is OpenMMLab's: for each channel, top-left, top-right, bottom-left, bottom-right.
    """
    if stride != 2 or is_tracing():
        return _gather_neighbours(x, stride)
    batch, height, width, channels = x.shape
    if height % 2 or width % 2:
        x = F.pad(x, (0, 0, 0, width % 2, 0, height % 2))
    cells = x.reshape(batch, (height + 1) // 2, 2, (width + 1) // 2, 2, channels)
    return cells.permute(0, 1, 3, 5, 2, 4).flatten(3)


def _gather_neighbours(x: Tensor, stride: int) -> Tensor:
    """The same for any stride, and without a branch on a size."""
    batch, height, width, channels = x.shape
    cells = F.pad(x, (0, 0, 0, 1, 0, 1)).reshape(batch, (height + 1) * (width + 1), channels)
    rows = torch.arange((height + stride - 1) // stride, device=x.device) * stride
    columns = torch.arange((width + stride - 1) // stride, device=x.device) * stride
    step = torch.arange(2, device=x.device)
    corners = (step[:, None] * (width + 1) + step).reshape(4)
    places = (rows[:, None] * (width + 1) + columns)[:, :, None] + corners
    return cells[:, places].transpose(3, 4).flatten(3)


def resize_positions(embedding: Tensor, grid: tuple[int, int], size: tuple[int, int]) -> Tensor:
    """Fit ``[1, L, C]`` positions learned on ``grid`` to a map: ``[1, *size, C]``, bicubically."""
    positions = embedding.unflatten(1, grid)
    if not is_tracing() and size == grid:
        return positions
    planes = at_least_float32(positions.permute(0, 3, 1, 2))
    resized = F.interpolate(planes, size=size, mode="bicubic", align_corners=False)
    return resized.permute(0, 2, 3, 1).to(embedding.dtype)
