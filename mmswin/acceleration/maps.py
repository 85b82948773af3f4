"""Changing a map's layout and size.

Heads compute on contiguous ``[B, H, W, C]`` maps. A module gives back the layout that it was given,
so that no other code meets a channels-last map: compiled mmcv's RoIAlign would misread it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops import native
from mmswin.ops.fusion import can_fuse
from mmswin.ops.overrides import HEAD_FUNCTIONS, interception


def can_take(*maps: Tensor) -> bool:
    """Whether native operators may run on these ``[B, C, H, W]`` maps."""
    return (
        all(type(x) is Tensor and can_fuse("auto", x) and x.numel() > 0 for x in maps)
        and interception(HEAD_FUNCTIONS) is None
    )


def channels_last(x: Tensor) -> Tensor:
    """From ``[B, C, H, W]`` in any layout to a contiguous ``[B, H, W, C]``."""
    if not x.is_contiguous():
        return x.permute(0, 2, 3, 1).contiguous()
    return native.transpose(x.flatten(2)).unflatten(1, x.shape[2:])


def channels_first(x: Tensor) -> Tensor:
    """From ``[B, H, W, C]`` to a contiguous ``[B, C, H, W]``."""
    return native.transpose(x.flatten(1, 2)).unflatten(2, x.shape[1:3])


def laid_out_as(given: Tensor, x: Tensor) -> Tensor:
    """From ``[B, H, W, C]`` to ``[B, C, H, W]``, channels-last if ``given`` is."""
    is_last = given.permute(0, 2, 3, 1).is_contiguous() and not given.is_contiguous()
    return x.permute(0, 3, 1, 2) if is_last else channels_first(x)


def identity(length: int, like: Tensor) -> Tensor:
    return torch.eye(length, dtype=like.dtype, device=like.device)


def interpolated(matrix: Tensor, length: int, align_corners: bool) -> Tensor:
    """``matrix``, which mixes a map's rows or columns, followed by resizing them to ``length``."""
    return F.interpolate(matrix.t()[None], length, None, "linear", align_corners)[0].t()


def resizing(x: Tensor, size: tuple[int, ...], align_corners: bool) -> tuple[Tensor, Tensor]:
    """The matrices that resize the rows and the columns of ``[B, H, W, C]`` bilinearly."""
    by_row, by_column = (
        interpolated(identity(x.shape[1 + i], x), size[i], align_corners) for i in (0, 1)
    )
    return by_row, by_column


def mix(x: Tensor, by_row: Tensor, by_column: Tensor, addend: Tensor | None = None) -> Tensor:
    """``addend + by_row @ x @ by_column.T`` for each channel of ``[B, H, W, C]``."""
    return native.resample(x[:, :, :, None, None], by_row[..., None], by_column[..., None], addend)


def mix_to_channels_first(x: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """``channels_first(mix(...))``, changing the layout before the map has its full size."""
    wide = channels_first(mix(x, identity(x.shape[1], x), by_column))
    # Each plane is an image one pixel wide, whose channels are its columns.
    planes = mix(wide.flatten(0, 1)[:, :, None], by_row, identity(1, x))
    return planes.view(*wide.shape[:2], len(by_row), len(by_column))
