"""A resized and flipped copy of an image, its coordinates, and pooling several copies' boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.structures import InstanceData
from torch import Tensor

_FLIPPED_AXES = {"horizontal": (-1,), "vertical": (-2,), "diagonal": (-2, -1)}


class View:
    """Its ``sample`` hides the flip, because mmdet's cascades fail when they try to undo one."""

    def __init__(self, inputs: Tensor, sample: Any) -> None:
        self.inputs = inputs
        self.sample = DetDataSample(metainfo={**sample.metainfo, "flip": False})
        if "proposals" in sample:
            self.sample.proposals = sample.proposals
        self._direction = sample.flip_direction if sample.get("flip") else None
        factors = sample.get("scale_factor", (1.0, 1.0))
        self._scale = torch.tensor(factors, dtype=torch.float32, device=inputs.device).repeat(2)

    def flip_boxes(self, boxes: Tensor) -> Tensor:
        """Apply or undo the flip, on boxes at the image's own scale."""
        if self._direction is None:
            return boxes
        return bbox_flip(boxes, self.sample.ori_shape, self._direction)

    def flip_masks(self, masks: Tensor) -> Tensor:
        return masks if self._direction is None else masks.flip(_FLIPPED_AXES[self._direction])

    def from_image(self, boxes: Tensor) -> Tensor:
        return self.flip_boxes(boxes) * self._scale

    def to_image(self, boxes: Tensor) -> Tensor:
        """A row may hold one box for each class."""
        return self.flip_boxes(boxes / self._scale.repeat(boxes.shape[1] // 4))


def pool(views: Sequence[InstanceData], iou_threshold: float, limit: int | None) -> InstanceData:
    """Non-maximum suppression in which only a box of another view suppresses.

    Within a view the detector has decided already, be it by soft-NMS, by level or, as Sparse R-CNN
    does, without suppression. So a single view, or one given twice, stays as it is.
    """
    found = InstanceData.cat(list(views))
    boxes, labels = found.bboxes.float().cpu().numpy(), found.labels.cpu().numpy()
    origins = np.repeat(np.arange(len(views)), [len(view) for view in views])
    waiting = np.argsort(-found.scores.float().cpu().numpy(), kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) != limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        can_suppress = (labels[waiting] == labels[best]) & (origins[waiting] != origins[best])
        overlaps = bbox_overlaps(boxes[best, None], boxes[waiting])[0] > iou_threshold
        waiting = waiting[~(can_suppress & overlaps)]
    return found[torch.tensor(kept, dtype=torch.long, device=found.scores.device)]
