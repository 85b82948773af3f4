"""A resized and turned copy of an image, its coordinates, and pooling several copies' boxes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmswin.equivariant.groups import Element
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.turns import TURNS, turn_boxes, turn_size

_FLIPS = {
    "horizontal": Element(mirrored=True),
    "vertical": Element(Fraction(180), mirrored=True),
    "diagonal": Element(Fraction(180)),
}


class View:
    """Its ``sample`` hides the flip, because mmdet's cascades fail when they try to undo one.

    ``turn`` is what was done to the image before the pipeline.
    """

    def __init__(self, inputs: Tensor, sample: Any, turn: Element = TURNS[0]) -> None:
        self.inputs = inputs
        self.sample = DetDataSample(metainfo={**sample.metainfo, "flip": False})
        if "proposals" in sample:
            self.sample.proposals = sample.proposals
        self._turn = _FLIPS[sample.flip_direction] * turn if sample.get("flip") else turn
        self.image_size = turn_size(turn, sample.ori_shape)
        factors = sample.get("scale_factor", (1.0, 1.0))
        self._scale = torch.tensor(factors, dtype=torch.float32, device=inputs.device).repeat(2)

    def upright_boxes(self, boxes: Tensor) -> Tensor:
        """Undo the turn, on boxes at the image's own scale."""
        return turn_boxes(self._turn.inverse(), boxes, self.sample.ori_shape)

    def upright_masks(self, masks: Tensor) -> Tensor:
        return turn_image(self._turn.inverse(), masks)

    def from_image(self, boxes: Tensor) -> Tensor:
        return turn_boxes(self._turn, boxes, self.image_size) * self._scale

    def to_image(self, boxes: Tensor) -> Tensor:
        """A row may hold one box for each class."""
        return self.upright_boxes(boxes / self._scale.repeat(boxes.shape[1] // 4))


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
