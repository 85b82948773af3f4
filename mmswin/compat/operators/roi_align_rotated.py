"""RoIAlign of rotated boxes: (image, x, y, width, height, radians).

Each bin is a weighted sum of pixels, and each pixel's gradient a weighted sum of bins.
``embedding_bag`` computes both without storing a feature for each sample, as ``grid_sample`` would.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.precision import at_least_float32

_SAMPLES = 2**15  # that are taken together, which bounds the memory


def roi_align_rotated_forward(
    features: Tensor, rois: Tensor, output: Tensor, **options: Any
) -> None:
    table = _as_rows(features)
    for chosen, pixels, weights in _bins(rois.to(table.dtype), features.shape, **options):
        pooled = F.embedding_bag(pixels, table, mode="sum", per_sample_weights=weights)
        output[chosen] = _as_maps(pooled, output.shape).to(output.dtype)


def roi_align_rotated_backward(
    grad_output: Tensor, rois: Tensor, grad_input: Tensor, **options: Any
) -> None:
    rois = at_least_float32(rois)
    table = rois.new_zeros(grad_input[:, 0].numel(), grad_input.shape[1])
    for chosen, pixels, weights in _bins(rois, grad_input.shape, **options):
        # With a bag for each pixel no two sums meet, so the result is repeatable on a GPU too.
        in_order, order = pixels.flatten().sort(stable=True)
        touched, counts = in_order.unique_consecutive(return_counts=True)
        sums = F.embedding_bag(
            order // pixels.shape[1],
            _as_rows(grad_output[chosen]).to(table.dtype),
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.flatten()[order],
        )
        table.index_add_(0, touched, sums)
    grad_input.copy_(_as_maps(table, grad_input.shape))


def _as_rows(maps: Tensor) -> Tensor:
    """``[N, C, H, W]`` to ``[N * H * W, C]``."""
    return at_least_float32(maps.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 2))


def _as_maps(rows: Tensor, shape: torch.Size) -> Tensor:
    return rows.unflatten(0, (-1, *shape[2:])).permute(0, 3, 1, 2)


def _bins(
    rois: Tensor,
    shape: torch.Size,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Batches of RoIs: their indices, and a row of pixels and one of weights for each bin."""
    rois = rois.detach()
    centres = rois[:, 1:3] * spatial_scale - (0.5 if aligned else 0)
    sizes = rois[:, 3:5] * spatial_scale
    if not aligned:
        sizes = sizes.clamp(min=1)
    angles = rois[:, 5:] if clockwise else -rois[:, 5:]
    boxes = torch.cat([centres, sizes, angles.cos(), angles.sin()], 1)

    grids = (sizes / sizes.new_tensor([pooled_width, pooled_height])).ceil().nan_to_num(0, 0, 0)
    if sampling_ratio > 0:
        grids.fill_(sampling_ratio)
    alike: dict[tuple[int, ...], list[int]] = {}
    for index, grid in enumerate(grids.long().tolist()):
        if min(grid) > 0:  # a box without samples stays zero
            alike.setdefault(tuple(grid), []).append(index)

    for (across, down), indices in alike.items():
        # Both broadcast to [bin's row, bin's column, sample's row, sample's column].
        u = _midpoints(pooled_width, across, rois)[None, :, None, :]
        v = _midpoints(pooled_height, down, rois)[:, None, :, None]
        at_once = max(1, _SAMPLES // (u.numel() * v.numel()))
        for chosen in torch.tensor(indices, device=rois.device).split(at_once):
            x, y, width, height, cos, sin = boxes[chosen].T.reshape(6, -1, 1, 1, 1, 1)
            columns, x_weights = _neighbours(x + u * width * cos - v * height * sin, shape[3])
            rows, y_weights = _neighbours(y + u * width * sin + v * height * cos, shape[2])
            rows = rows + rois[chosen, :1].long()[..., None] * shape[2]
            pixels = [row * shape[3] + column for row in rows for column in columns]
            weights = [row * column for row in y_weights / (across * down) for column in x_weights]
            yield chosen, torch.cat(pixels, 2).flatten(0, 1), torch.cat(weights, 2).flatten(0, 1)


def _midpoints(bins: int, samples: int, like: Tensor) -> Tensor:
    """``[bins, samples]`` places along a side, which runs from -1/2 to 1/2."""
    steps = torch.arange(bins * samples, dtype=like.dtype, device=like.device)
    return ((steps + 0.5) / (bins * samples) - 0.5).view(bins, samples)


def _neighbours(places: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The pixels on both sides of each place, and their weights, as ``[2, RoI, bin, sample]``.

    As in mmcv, a place up to a pixel beyond the map reads its edge, and a further one nothing.
    """
    places = places.flatten(3).flatten(1, 2)
    is_near = (places >= -1) & (places <= length)
    places = places.nan_to_num().clamp(0, length - 1)
    before, beyond = places.long(), places.frac()
    pixels = torch.stack([before, (before + 1).clamp(max=length - 1)])
    return pixels, torch.stack([1 - beyond, beyond]) * is_near
