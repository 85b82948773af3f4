"""Non-maximum suppression, hard and soft."""

import numpy as np
import torch
import torchvision
from torch import Tensor

from mmswin.ops.precision import at_least_float32

_NAIVE, _LINEAR, _GAUSSIAN = range(3)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = at_least_float32(boxes)
    if offset:  # the far corner counts as a pixel of the box
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the kept boxes' indices, best first; write those boxes and scores to ``dets``."""
    corners = boxes.detach().float().numpy()
    near, far = corners[:, :2], corners[:, 2:] + np.float32(offset)
    areas = (far - near).prod(axis=1)
    remaining = np.arange(len(corners))
    remaining_scores = scores.detach().float().numpy()
    kept, kept_scores = [], []
    while len(remaining):
        place = remaining_scores.argmax()
        best = remaining[place]
        kept.append(best)
        kept_scores.append(remaining_scores[place])

        sides = np.minimum(far[best], far[remaining]) - np.maximum(near[best], near[remaining])
        shared = sides.clip(min=0).prod(axis=1)
        union = areas[best] + areas[remaining] - shared
        iou = np.divide(shared, union, out=np.zeros_like(shared), where=union != 0)
        if method == _GAUSSIAN:
            decay = np.exp(-iou * iou / sigma)
        else:
            decay = np.where(iou < iou_threshold, 1, 1 - iou if method == _LINEAR else 0)
        remaining_scores = remaining_scores * decay.astype(np.float32)
        stays = (remaining_scores >= min_score) & (remaining != best)
        remaining, remaining_scores = remaining[stays], remaining_scores[stays]

    indices = torch.from_numpy(np.array(kept, dtype=np.int64))
    dets[: len(kept), :4] = boxes[indices]
    dets[: len(kept), 4] = torch.from_numpy(np.array(kept_scores, dtype=np.float32))
    return indices
