"""The buffers that follow from the window: reading sizes off them, and making them for others."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mmswin.ops.geometry import relative_position_index


def window_shown(buffers: Mapping[str, Tensor], stage: int) -> int | None:
    attention = f"stages.{stage}.blocks.0.attn.w_msa."
    if (offsets := buffers.get(attention + "relative_coords_table")) is not None:
        return (math.isqrt(offsets.numel() // 2) + 1) // 2
    if (index := buffers.get(attention + "relative_position_index")) is not None:
        return math.isqrt(math.isqrt(index.numel()))
    return None


def pretrained_window_shown(buffers: Mapping[str, Tensor], stage: int) -> int | None:
    """The window whose largest offset V2's table scales to 8, before its logarithm."""
    offsets = buffers.get(f"stages.{stage}.blocks.0.attn.w_msa.relative_coords_table")
    window = window_shown(buffers, stage)
    if offsets is None or not window or offsets.is_meta or not 0 < float(offsets.max()) < 8:
        return None
    return round(8 * (window - 1) / (8 ** float(offsets.max()) - 1)) + 1


def make_buffers(
    depths: Sequence[int], windows: Sequence[int], pretrained_windows: Sequence[int] | None
) -> dict[str, Tensor]:
    """Every block's index, and V2's offsets if ``pretrained_windows`` are given."""
    buffers: dict[str, Tensor] = {}
    for stage, (depth, window) in enumerate(zip(depths, windows, strict=True)):
        made = {"relative_position_index": relative_position_index(torch.empty(0), (window,) * 2)}
        if pretrained_windows is not None:
            reach = max((pretrained_windows[stage] or window) - 1, 1)
            steps = torch.arange(1.0 - window, window) / reach * 8
            scaled = steps.sign() * torch.log2(steps.abs() + 1) / 3
            pairs = torch.cartesian_prod(scaled, scaled)
            made["relative_coords_table"] = pairs.view(1, len(steps), len(steps), 2)
        for block in range(depth):
            attention = f"stages.{stage}.blocks.{block}.attn.w_msa."
            buffers |= {attention + name: tensor.clone() for name, tensor in made.items()}
    return buffers
