"""One list of boxes from several views' lists."""

from collections.abc import Sequence

import numpy as np
import torch
from mmdet.evaluation.functional import bbox_overlaps
from mmengine.structures import InstanceData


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
        is_rival = (labels[waiting] == labels[best]) & (origins[waiting] != origins[best])
        overlaps = bbox_overlaps(boxes[best, None], boxes[waiting])[0] > iou_threshold
        waiting = waiting[~(is_rival & overlaps)]
    return found[torch.tensor(kept, dtype=torch.long, device=found.scores.device)]
