"""What the corner and semantic branches learn. Both come from the boxes alone."""

from collections.abc import Sequence

import torch
from mmdet.models.utils import gaussian_radius
from torch import Tensor


def corner_targets(
    priors: Tensor, level_sizes: Sequence[int], boxes: Tensor, iou: float
) -> tuple[Tensor, Tensor]:
    """Heat ``[positions, 2]`` and offsets ``[positions, 2, 2]``, top-left first.

    On every level, the position nearest a corner has heat 1, and the way to the corner in strides.
    Around it, heat falls as a Gaussian, as far as a corner may move while its box keeps ``iou``.
    """
    if len(boxes) == 0:
        return priors.new_zeros(len(priors), 2), priors.new_zeros(len(priors), 2, 2)
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).tolist()
    radii = boxes.new_tensor([gaussian_radius(size, iou) for size in sizes])
    sigmas = (2 * radii + 1) / 6
    corners = boxes.unflatten(1, (2, 2)).transpose(0, 1)
    distances = (corners - priors[:, None, None, :2]).norm(dim=3)  # [positions, 2, boxes]
    heat = (torch.exp(-0.5 * (distances / sigmas) ** 2) * (distances < radii)).amax(2)

    # Of corners that share their nearest position, the last box's counts.
    owners = torch.full_like(heat, -1, dtype=torch.long)
    numbers = torch.arange(len(boxes), device=boxes.device)[:, None].expand(-1, 2)
    for level, part in zip(distances.split(level_sizes), owners.split(level_sizes), strict=True):
        part.scatter_reduce_(0, level.argmin(0).T, numbers, "amax")
    is_nearest = owners >= 0
    owned = corners[torch.arange(2, device=boxes.device), owners]
    offsets = (owned - priors[:, None, :2]) / priors[:, None, 2:]
    return heat.masked_fill(is_nearest, 1), offsets * is_nearest[..., None]


def semantic_weights(
    boxes: Tensor, labels: Tensor, num_classes: int, size: Sequence[int], stride: int
) -> Tensor:
    """``[classes, *size]``: in cells that a class's boxes touch, 1 over the smallest one's area.

    So every object counts about the same. Other cells are 0.
    """
    cells = (boxes / stride).floor()[:, :, None, None]
    rows = torch.arange(size[0], device=boxes.device)[:, None]
    columns = torch.arange(size[1], device=boxes.device)
    left, top, right, bottom = cells.unbind(1)
    touched = ((top <= rows) & (rows <= bottom)) & ((left <= columns) & (columns <= right))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1).clamp(min=1)
    weights = touched / areas[:, None, None]
    return boxes.new_zeros(num_classes, *size).scatter_reduce_(
        0, labels[:, None, None].expand_as(weights), weights, "amax"
    )
