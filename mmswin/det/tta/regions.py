"""Averaging a two-stage detector over views: every view scores the same regions."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import (
    CascadeRoIHead,
    HybridTaskCascadeRoIHead,
    StandardRoIHead,
    TwoStageDetector,
    multiclass_nms,
)
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from mmswin.acceleration.classes import stock_class
from mmswin.det.tta.views import View, pool

_PREDICTING = ("predict", "predict_bbox", "predict_mask")


def can_average(detector: Any) -> bool:
    """Whether it predicts as a plain Mask R-CNN, cascade or HTC does, which this file repeats."""
    if type(detector).predict is not TwoStageDetector.predict or not detector.with_rpn:
        return False
    head = stock_class(detector.roi_head)
    return any(
        all(getattr(head, method, None) is getattr(known, method) for method in _PREDICTING)
        for known in (StandardRoIHead, CascadeRoIHead, HybridTaskCascadeRoIHead)
    )


def average(detector: Any, views: Sequence[View]) -> InstanceData:
    """Pool the views' proposals, average their boxes and scores, suppress, and average masks."""
    head, rpn, rcnn = detector.roi_head, detector.test_cfg.rpn, detector.test_cfg.rcnn
    heads = [_ViewHeads(detector, view) for view in views]
    regions = pool([each.propose() for each in heads], rpn.nms.iou_threshold, rpn.max_per_img)
    found = regions  # none, unless the next lines find some
    if len(regions):
        boxes, scores = zip(*(each.refine(regions.bboxes) for each in heads), strict=True)
        kept, labels = multiclass_nms(
            _mean(boxes), _mean(scores), rcnn.score_thr, rcnn.nms, rcnn.max_per_img
        )
        found = InstanceData(bboxes=kept[:, :4], scores=kept[:, 4], labels=labels)
    if not head.with_mask:
        return found
    masks = _mean([each.segment(found.bboxes) for each in heads]) if len(found) else None
    last = head.mask_head[-1] if isinstance(head, CascadeRoIHead) else head.mask_head
    image = {"ori_shape": views[0].image_size, "scale_factor": (1.0, 1.0)}
    return last.predict_by_feat([masks], [found], [image], rcnn, rescale=True, activate_map=True)[0]


class _ViewHeads:
    """The detector's heads on one view's features. Boxes come and go in the image's coordinates."""

    def __init__(self, detector: Any, view: View) -> None:
        self._rpn, self._head, self._view = detector.rpn_head, detector.roi_head, view
        self._features = detector.extract_feat(view.inputs)
        self._context = {}
        if getattr(self._head, "with_semantic", False):
            self._context["semantic_feat"] = self._head.semantic_head(self._features)[1]

    def propose(self) -> InstanceData:
        (proposals,) = self._rpn.predict(self._features, [self._view.sample], rescale=False)
        proposals.bboxes = self._view.to_image(proposals.bboxes)
        return proposals

    def refine(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each region's boxes and scores for all classes."""
        regions = InstanceData(bboxes=self._view.from_image(boxes))
        (refined,) = self._head.predict_bbox(
            self._features, [self._view.sample.metainfo], [regions], None, **self._context
        )
        return self._view.to_image(refined.bboxes), refined.scores

    def segment(self, boxes: Tensor) -> Tensor:
        """Each box's mask probabilities for all classes, on a grid over the box."""
        head, given = self._head, (self._features, bbox2roi([self._view.from_image(boxes)]))
        if isinstance(head, HybridTaskCascadeRoIHead):
            stages = head._mask_forward(-1, *given, training=False, **self._context)["mask_preds"]
        elif isinstance(head, CascadeRoIHead):
            stages = [head._mask_forward(n, *given)["mask_preds"] for n in range(head.num_stages)]
        else:
            stages = [head._mask_forward(*given)["mask_preds"]]
        return self._view.upright_masks(_mean([logits.sigmoid() for logits in stages]))


def _mean(values: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(values)).float().mean(dim=0)
