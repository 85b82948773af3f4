"""The head's six losses. Each is one of mmdet's, with RepPoints v2's targets and normalisation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.losses import QualityFocalLoss
from mmdet.models.task_modules import AssignResult, MlvlPointGenerator
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import ConfigType
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmswin.det.reppoints.boxes import as_rows, points_to_boxes
from mmswin.det.reppoints.targets import corner_targets, semantic_weights
from mmswin.errors import ConfigError


class Maps(NamedTuple):
    """The head's outputs, each a list of levels ``[B, C, H, W]``. Distances are in cells."""

    cls: Sequence[Tensor]  # a logit per class
    points_init: Sequence[Tensor]  # (y, x) of each point
    points_refine: Sequence[Tensor]
    corner_score: Sequence[Tensor]  # logits of top-left and bottom-right
    corner_offset: Sequence[Tensor]  # (x, y) of each
    semantic: Sequence[Tensor]  # a logit per class, for lying in one of its boxes


class _Targets(NamedTuple):
    """A row for each position of an image. Owners count objects from 1; -1 is ignored."""

    init_owners: Tensor
    init_boxes: Tensor
    refine_owners: Tensor
    refine_boxes: Tensor
    labels: Tensor
    heat: Tensor
    offsets: Tensor


class Criterion(nn.Module):
    def __init__(
        self,
        grid: MlvlPointGenerator,
        base_scale: float,
        losses: Mapping[str, ConfigType],
        train_cfg: ConfigType,
    ) -> None:
        super().__init__()
        self.grid, self.base_scale = grid, base_scale
        self.losses = nn.ModuleDict({name: MODELS.build(cfg) for name, cfg in losses.items()})
        self.init_assigner = TASK_UTILS.build(train_cfg["init"]["assigner"])
        self.refine_assigner = TASK_UTILS.build(train_cfg["refine"]["assigner"])
        self.gaussian_iou = train_cfg["heatmap"]["gaussian_iou"]

    def forward(
        self,
        maps: Maps,
        objects: Sequence[InstanceData],
        metas: Sequence[Mapping[str, Any]],
        ignored: Sequence[InstanceData | None],
    ) -> dict[str, Tensor]:
        sizes, device = [level.shape[2:] for level in maps.cls], maps.cls[0].device
        num_classes = maps.cls[0].shape[1]
        _require_known_labels(objects, num_classes)
        priors = torch.cat(self.grid.grid_priors(sizes, device=device, with_stride=True))
        first, refined = (
            points_to_boxes(as_rows(points), priors)
            for points in (maps.points_init, maps.points_refine)
        )
        # Positions that only pad an image to the size of its batch learn nothing.
        flags = [self.grid.valid_flags(sizes, meta["pad_shape"], device) for meta in metas]
        inside = torch.stack([torch.cat(levels) for levels in flags])
        images = [
            self._targets(priors, *each)
            for each in zip(flags, first.detach(), objects, ignored, strict=True)
        ]
        targets = _Targets(*map(torch.cat, zip(*images, strict=True)))
        init_count = _count([image.init_owners > 0 for image in images])
        refine_count = _count([image.refine_owners > 0 for image in images])
        corner_count = _count([image.heat == 1 for image in images])

        units = self.base_scale * priors[:, 2:3].expand(len(metas), -1, -1)[inside]
        first, refined = first[inside], refined[inside]
        return {
            "loss_cls": self._class_loss(as_rows(maps.cls)[inside], refined, targets, refine_count),
            "loss_pts_init": self.losses["loss_bbox_init"](
                *_box_pairs(first, targets.init_boxes, targets.init_owners, units),
                avg_factor=init_count,
            ),
            "loss_pts_refine": self.losses["loss_bbox_refine"](
                *_box_pairs(refined, targets.refine_boxes, targets.refine_owners, units),
                avg_factor=refine_count,
            ),
            **self._corner_losses(maps, inside, targets, corner_count),
            "loss_sem": self._semantic_loss(maps.semantic, objects, metas),
        }

    def _targets(
        self,
        priors: Tensor,
        flags: Sequence[Tensor],
        first_boxes: Tensor,
        objects: InstanceData,
        ignored: InstanceData | None,
    ) -> _Targets:
        inside, level_sizes = torch.cat(list(flags)), [int(level.sum()) for level in flags]
        priors = priors[inside]
        init: AssignResult = self.init_assigner.assign(
            InstanceData(priors=priors), objects, ignored
        )
        # The first boxes stand in for ATSS's anchors.
        refine: AssignResult = self.refine_assigner.assign(
            InstanceData(priors=first_boxes[inside]), level_sizes, objects, ignored
        )
        boxes = F.pad(objects.bboxes, (0, 0, 1, 0))  # row 0 is for positions without an owner
        return _Targets(
            init.gt_inds,
            boxes[init.gt_inds],
            refine.gt_inds,
            boxes[refine.gt_inds],
            refine.labels,
            *corner_targets(priors, level_sizes, objects.bboxes, self.gaussian_iou),
        )

    def _class_loss(
        self, logits: Tensor, boxes: Tensor, targets: _Targets, count: Tensor
    ) -> Tensor:
        loss = self.losses["loss_cls"]
        wanted: Any = torch.where(targets.refine_owners > 0, targets.labels, logits.shape[1])
        if isinstance(loss, QualityFocalLoss):
            wanted = wanted, bbox_overlaps(boxes.detach(), targets.refine_boxes, is_aligned=True)
        return loss(logits, wanted, (targets.refine_owners >= 0).float(), avg_factor=count)

    def _corner_losses(
        self, maps: Maps, inside: Tensor, targets: _Targets, counts: Tensor
    ) -> dict[str, Tensor]:
        """Each is the mean over the two kinds of corner, which have their own ``counts``."""
        scores = as_rows(maps.corner_score)[inside].sigmoid()
        offsets = as_rows(maps.corner_offset)[inside].unflatten(1, (2, 2))
        at_corners = ((targets.heat == 1) / counts)[..., None]
        return {
            "loss_heatmap": self.losses["loss_heatmap"](
                scores, targets.heat, weight=1 / counts, avg_factor=2
            ),
            "loss_offset": self.losses["loss_offset"](
                offsets, targets.offsets, at_corners, avg_factor=2
            ),
        }

    def _semantic_loss(
        self,
        logits: Sequence[Tensor],
        objects: Sequence[InstanceData],
        metas: Sequence[Mapping[str, Any]],
    ) -> Tensor:
        """A weighted mean over the cells in boxes, plus the others' sum over that many cells."""
        stride, finest = self.grid.strides[0][0], torch.zeros_like(logits[0], dtype=torch.float32)
        for canvas, each, meta in zip(finest, objects, metas, strict=True):
            height, width = (math.ceil(side / stride) for side in meta["pad_shape"][:2])
            part = canvas[:, :height, :width]
            part += semantic_weights(each.bboxes, each.labels, len(part), part.shape[1:], stride)
        weights = as_rows([F.interpolate(finest, level.shape[2:]) for level in logits])
        in_box = weights > 0
        weights = torch.where(in_box, weights / weights.sum(), 1 / in_box.sum().clamp(min=1))
        return self.losses["loss_sem"](as_rows(logits), in_box.float(), weights, avg_factor=1)


def _box_pairs(
    boxes: Tensor, wanted: Tensor, owners: Tensor, units: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What a box loss compares, and its weights. Masking keeps a gradient on an empty image.

    The authors' GIoU adds 1 to every side, in ``units``. That matters: an untrained box is a point
    or inverted, and would have no area for the plain GIoU to enlarge.
    """
    margin = boxes.new_tensor([0, 0, 1, 1])
    weights = (owners > 0).to(boxes.dtype)[:, None].expand_as(boxes)
    return boxes / units + margin, wanted / units + margin, weights


def _count(positives: Sequence[Tensor]) -> Tensor:
    """Over the batch, in which an image without any counts as one."""
    return torch.stack([each.sum(0) for each in positives]).clamp(min=1).sum(0)


def _require_known_labels(objects: Sequence[InstanceData], num_classes: int) -> None:
    labels = torch.cat([each.labels for each in objects])
    if (labels >= num_classes).any():
        raise ConfigError(
            f"The data has class {int(labels.max())}, counted from 0, but the head has "
            f"num_classes={num_classes}. Set model.bbox_head.num_classes to the data's count."
        )
