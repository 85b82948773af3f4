"""The rearrangements of values that go with some renamings, each with its inverse."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Transform(NamedTuple):
    read: Callable[..., Sequence[Tensor]]  # their tensors to ours
    write: Callable[..., Sequence[Tensor]]  # ours to theirs


def _interleave_corners(tensor: Tensor) -> list[Tensor]:
    by_column_row_channel = tensor.unflatten(-1, (2, 2, -1))
    return [by_column_row_channel.transpose(-3, -1).flatten(-3)]


def _concatenate_corners(tensor: Tensor) -> list[Tensor]:
    by_channel_row_column = tensor.unflatten(-1, (-1, 2, 2))
    return [by_channel_row_column.transpose(-3, -1).flatten(-3)]


UNCHANGED = Transform(lambda tensor: [tensor], lambda tensor: [tensor])

# The authors join a 2x2 neighbourhood as four whole vectors, column by column. OpenMMLab gives each
# channel's four values in turn, row by row. Renaming without this loads cleanly and is wrong.
MERGING_ORDER = Transform(_interleave_corners, _concatenate_corners)

SPLIT_QKV = Transform(lambda *parts: [torch.cat(parts)], lambda fused: fused.chunk(3))

# V2 has no key bias. torchvision stores one and ignores it.
FUSED_V2_BIAS = Transform(
    lambda fused: fused.chunk(3)[::2],
    lambda query, value: [torch.cat([query, torch.zeros_like(query), value])],
)

FLAT_INDEX = Transform(
    lambda index: [index.view(round(index.numel() ** 0.5), -1)], lambda index: [index.flatten()]
)
