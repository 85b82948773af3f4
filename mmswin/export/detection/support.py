"""Which detectors the graph reproduces."""

from collections.abc import Iterator
from typing import Any

from mmcv.ops import RoIAlign
from mmdet.models.dense_heads import RPNHead
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.roi_heads import (
    BBoxHead,
    CascadeRoIHead,
    FCNMaskHead,
    SingleRoIExtractor,
    StandardRoIHead,
)
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder
from torch import nn

from mmswin.errors import ExportError


def stages(part: Any) -> list[Any]:
    """A cascade has a list where other heads have one part."""
    return list(part) if isinstance(part, nn.ModuleList) else [part]


def require_supported(model: Any) -> None:
    if obstacle := next(_obstacles(model), None):
        raise ExportError(
            f"Cannot export this {type(model).__name__}: {obstacle}. The detectors that export are "
            "Faster, Mask, Cascade and Cascade Mask R-CNN, with plain NMS. The backbone alone "
            "exports too (--backbone-only)."
        )


def _obstacles(model: Any) -> Iterator[str]:
    """Only the first is read, so each may rely on those before it."""
    if type(model).predict is not TwoStageDetector.predict or not model.with_rpn:
        yield "it is not a two-stage detector with an RPN"
    rpn, roi = model.rpn_head, model.roi_head
    yield from _unless(rpn, RPNHead)
    yield from _unless(rpn.prior_generator, AnchorGenerator)
    yield from _unless(roi, StandardRoIHead, CascadeRoIHead)
    if not rpn.use_sigmoid_cls or rpn.cls_out_channels != 1:
        yield "its RPN does not score with one sigmoid"
    if roi.with_shared_head:
        yield "its RoI head has a shared_head"
    for head in (rpn, *stages(roi.bbox_head)):
        yield from _unless(head.bbox_coder, DeltaXYWHBBoxCoder)
    for head in stages(roi.bbox_head):
        if type(head)._predict_by_feat_single is not BBoxHead._predict_by_feat_single:
            yield f"it has a {type(head).__name__}"
        if head.custom_cls_channels or head.custom_activation:
            yield f"its scores come from {type(head.loss_cls).__name__}"
    extractors = stages(roi.bbox_roi_extractor)
    if roi.with_mask:
        extractors += stages(roi.mask_roi_extractor)
        for head in stages(roi.mask_head):
            yield from _unless(head, FCNMaskHead)
    for extractor in extractors:
        yield from _unless(extractor, SingleRoIExtractor)
        yield from _unless(extractor.roi_layers[0], RoIAlign)
        if extractor.roi_layers[0].pool_mode != "avg":
            yield "its RoIAlign does not average"
    for name, test in (("rpn", rpn.test_cfg), ("rcnn", roi.test_cfg)):
        nms = {"type": "nms", **((test or {}).get("nms") or {})}
        if nms["type"] != "nms" or nms.keys() - {"split_thr"} != {"type", "iou_threshold"}:
            yield (
                f"model.test_cfg.{name}.nms is {nms}, and ONNX has only "
                "dict(type='nms', iou_threshold=...)"
            )


def _unless(part: object, *kinds: type) -> Iterator[str]:
    if type(part) not in kinds:
        yield f"it has a {type(part).__name__} in place of a {kinds[0].__name__}"
