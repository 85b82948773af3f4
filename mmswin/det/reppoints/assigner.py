"""Which positions learn a first box."""

import math

import torch
from mmdet.models.task_modules import AssignResult, PointAssigner
from mmengine.structures import InstanceData

from mmswin.registry import TASK_UTILS


@TASK_UTILS.register_module()
class NearestPointAssigner(PointAssigner):
    """Gives each object the ``pos_num`` positions nearest its centre, on the level whose stride
    times ``scale`` suits its size. A position that several want goes to the nearest.

    mmdet's ``PointAssigner`` has the same rule, but loops over the objects, and indexes a CPU
    tensor with the positions' mask.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        priors, boxes = pred_instances.priors, gt_instances.bboxes
        if len(priors) == 0 or len(boxes) == 0:
            return super().assign(pred_instances, gt_instances)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-6)
        levels = priors[:, 2].log2().round()
        suited = (sizes / self.scale).log2().mean(1).floor().clamp(levels.min(), levels.max())

        distances = ((priors[:, None, :2] - centres) / sizes).norm(dim=2)
        distances.masked_fill_(levels[:, None] != suited, math.inf)
        nearest = distances.topk(min(self.pos_num, len(priors)), dim=0, largest=False)
        claims = torch.full_like(distances, math.inf).scatter_(0, nearest.indices, nearest.values)
        distance, owner = claims.min(1)
        is_claimed = distance.isfinite()
        return AssignResult(
            len(boxes),
            gt_inds=torch.where(is_claimed, owner + 1, 0),
            max_overlaps=None,
            labels=torch.where(is_claimed, gt_instances.labels[owner], -1),
        )
