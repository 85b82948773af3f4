"""From the head's maps to boxes. Priors are rows of (x, y, stride, stride), in pixels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.precision import at_least_float32


def as_rows(maps: Sequence[Tensor]) -> Tensor:
    """Levels of ``[..., C, H, W]`` as one ``[..., positions, C]``, in the order of the priors."""
    return at_least_float32(torch.cat([each.flatten(-2).transpose(-1, -2) for each in maps], -2))


def points_to_boxes(points: Tensor, priors: Tensor) -> Tensor:
    """The first two (y, x) points are the corners. Nothing keeps them in order."""
    return points[..., [1, 0, 3, 2]] * priors[:, 2:3] + priors[:, :2].repeat(1, 2)


def clip(boxes: Tensor, image_size: Sequence[int]) -> Tensor:
    height, width = image_size[:2]
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def snap_corners(boxes: Tensor, scores: Tensor, offsets: Tensor, stride: int) -> Tensor:
    """Move each corner to where the best-scoring of the four positions around it puts it.

    ``scores`` is ``[2, H, W]`` and ``offsets`` ``[4, H, W]``, top-left first.
    """
    height, width = scores.shape[1:]
    window = (min(2, height), min(2, width))
    _, best = F.max_pool2d(at_least_float32(scores), window, stride=1, return_indices=True)
    cells = (boxes.unflatten(1, (2, 2)) / stride).long()
    kinds = torch.arange(2, device=boxes.device)
    rows = cells[..., 1].clamp(0, best.shape[1] - 1)
    columns = cells[..., 0].clamp(0, best.shape[2] - 1)
    chosen = best[kinds, rows, columns]
    shifts = as_rows([offsets]).unflatten(1, (2, 2))[chosen, kinds]
    return ((torch.stack([chosen % width, chosen // width], -1) + shifts) * stride).flatten(1)
