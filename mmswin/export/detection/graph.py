"""An R-CNN's prediction without loops over images or branches on counts.

The model's own layers run. What mmdet does between them, image by image, is done for the batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from torch import Tensor

from mmswin.export.detection import comparison
from mmswin.export.detection.operators import DROPPED, RoiAlign, best, suppress, take
from mmswin.export.detection.support import require_supported, stages
from mmswin.export.graphs import Axes, Graph, pad_to_multiple

_NO_LIMIT = 2**31 - 1


class Detector(Graph):
    """Gives the detections of all images in one list: image by image, and best first."""

    task = "detection"
    score_threshold: Tensor

    def __init__(self, model: Any) -> None:
        require_supported(model)
        super().__init__(model)
        threshold = max(float(model.roi_head.test_cfg.score_thr), DROPPED / 2)
        self.register_buffer("score_threshold", torch.tensor([threshold]))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        height, width = (torch.zeros(1) + side for side in image.shape[2:])
        corner = torch.cat([width, height, width, height])
        maps = self.model.extract_feat(self._padded(image))
        proposals, is_proposal = self._propose(maps, corner)
        boxes, scores = self._refine(maps, proposals, corner)
        boxes, scores, labels, images = self._select(
            boxes, scores.masked_fill(~is_proposal[:, :, None], DROPPED)
        )
        if not self.model.roi_head.with_mask:
            return boxes, scores, labels, images
        return boxes, scores, labels, images, self._masks(maps, boxes, labels, images)

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        threshold = self.score_threshold.item()
        return comparison.predict(self.model, self._padded(image), image.shape[2:], threshold)

    def difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        return comparison.difference(actual, expected)

    def variants(self) -> list[dict[str, float]]:
        # A trained detector finds nothing in noise, and two empty lists would prove little.
        return [{"score_threshold": 0.0}] if self.score_threshold > 0 else []

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        names = ("boxes", "scores", "labels", "image_index", "masks")
        return {
            name: ("detections", *[None] * (output.ndim - 1))
            for name, output in zip(names, outputs, strict=False)
        }

    def describe(self) -> dict[str, Any]:
        test = self.model.roi_head.test_cfg
        described = {"score_threshold": test.score_thr}
        if self.model.roi_head.with_mask:
            described["mask_threshold"] = test.mask_thr_binary
        return described

    def _padded(self, image: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        multiple = getattr(preprocessor, "pad_size_divisor", 1)
        return pad_to_multiple(image, multiple, getattr(preprocessor, "pad_value", 0))

    def _propose(self, maps: Sequence[Tensor], corner: Tensor) -> tuple[Tensor, Tensor]:
        """``[B, P, 4]`` proposals, and which of them are more than placeholders."""
        rpn, batch = self.model.rpn_head, maps[0].shape[0]
        test, most = rpn.test_cfg, _limit(rpn.test_cfg.max_per_img)
        all_boxes, all_scores = [], []
        for level, (logits, deltas) in enumerate(zip(*rpn(maps), strict=True)):
            anchors = rpn.prior_generator.single_level_grid_priors(
                logits.shape[2:], level, device="cpu"
            )
            scores = _sigmoid(logits.permute(0, 2, 3, 1).reshape(batch, -1))
            scores, places = best(scores, _limit(test.get("nms_pre", -1)))
            deltas = take(deltas.permute(0, 2, 3, 1).reshape(batch, -1, 4), places)
            boxes = _decode(rpn.bbox_coder, anchors[places], deltas, corner)
            if test.get("min_bbox_size", -1) >= 0:
                sides = boxes[:, :, 2:] - boxes[:, :, :2]
                scores = scores.masked_fill(sides.amin(2) <= test.min_bbox_size, DROPPED)
            all_boxes.append(boxes)
            least = torch.tensor([DROPPED / 2])
            all_scores.append(suppress(boxes, scores, test.nms["iou_threshold"], least, most))
        scores, places = best(torch.cat(all_scores, 1), most)
        return take(torch.cat(all_boxes, 1), places), scores > DROPPED

    def _refine(
        self, maps: Sequence[Tensor], proposals: Tensor, corner: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each class, ``[B, P, classes, 4]`` boxes and ``[B, P, classes]`` scores."""
        roi, (batch, count) = self.model.roi_head, proposals.shape[:2]
        heads = stages(roi.bbox_head)
        images = torch.arange(batch)[:, None].expand(batch, count).reshape(-1)
        boxes, all_logits = proposals.reshape(-1, 4), []
        for extractor, head in zip(stages(roi.bbox_roi_extractor), heads, strict=True):
            logits, deltas = head(_pool(extractor, maps, boxes, images))
            all_logits.append(logits)
            deltas = deltas.reshape(-1, 1 if head.reg_class_agnostic else head.num_classes, 4)
            if len(all_logits) == len(heads):
                boxes = _decode(head.bbox_coder, boxes[:, None].expand_as(deltas), deltas, corner)
                break
            if not head.reg_class_agnostic:
                deltas = take(deltas, logits[:, :-1].argmax(1, keepdim=True))
            boxes = _decode(head.bbox_coder, boxes, deltas[:, 0], corner)
        classes = heads[-1].num_classes
        scores = torch.stack(all_logits).mean(0).softmax(1)[:, :classes]
        boxes = boxes.expand(batch * count, classes, 4)
        return boxes.reshape(batch, count, classes, 4), scores.reshape(batch, count, classes)

    def _select(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """NMS for each class, and the best of each image: boxes, scores, labels and images."""
        test, (batch, count, classes) = self.model.roi_head.test_cfg, scores.shape
        most = _limit(test.max_per_img)
        scores = suppress(
            boxes.transpose(1, 2).reshape(-1, count, 4),
            scores.transpose(1, 2).reshape(-1, count),
            test.nms["iou_threshold"],
            self.score_threshold,
            most,
        )
        scores = scores.reshape(batch, classes, count).transpose(1, 2).reshape(batch, -1)
        scores, places = best(scores, most)
        boxes = take(boxes.reshape(batch, -1, 4), places).reshape(-1, 4)
        found = (scores.reshape(-1) > DROPPED).nonzero()[:, 0]
        labels = places.reshape(-1)[found] % classes
        return boxes[found], scores.reshape(-1)[found], labels, found // scores.shape[1]

    def _masks(
        self, maps: Sequence[Tensor], boxes: Tensor, labels: Tensor, images: Tensor
    ) -> Tensor:
        roi = self.model.roi_head
        # One spare box, since runtimes differ on a convolution of an empty batch.
        boxes = torch.cat([boxes, torch.zeros(1, 4)])
        labels, images = (torch.cat([each, each.new_zeros(1)]) for each in (labels, images))
        masks = []
        for extractor, head in zip(
            stages(roi.mask_roi_extractor), stages(roi.mask_head), strict=True
        ):
            logits = head(_pool(extractor, maps, boxes, images))
            if not head.class_agnostic:
                logits = logits.flatten(0, 1)[
                    torch.arange(labels.shape[0]) * logits.shape[1] + labels
                ]
            masks.append((logits[:, 0] if head.class_agnostic else logits).sigmoid())
        return torch.stack(masks).mean(0)[:-1]


def _limit(count: int) -> int:
    return count if count > 0 else _NO_LIMIT


def _sigmoid(logits: Tensor) -> Tensor:
    """ONNX Runtime's own is too coarse near 0 to rank a trained RPN's background anchors."""
    return 1 / (1 + (-logits).exp())


def _decode(coder: Any, boxes: Tensor, deltas: Tensor, corner: Tensor) -> Tensor:
    moved = delta2bbox(
        boxes.reshape(-1, 4),
        deltas.reshape(-1, 4),
        coder.means,
        coder.stds,
        add_ctr_clamp=coder.add_ctr_clamp,
        ctr_clamp=coder.ctr_clamp,
    ).reshape(deltas.shape)
    return torch.minimum(moved.clamp(min=0), corner) if coder.clip_border else moved


def _pool(extractor: Any, maps: Sequence[Tensor], boxes: Tensor, images: Tensor) -> Tensor:
    """Each box's features, from the level that suits its size."""
    layers = extractor.roi_layers
    levels = extractor.map_roi_levels(torch.cat([images[:, None].float(), boxes], 1), len(layers))
    members = [(levels == level).nonzero()[:, 0] for level in range(len(layers))]
    pooled = [
        RoiAlign.apply(features, boxes[chosen], images[chosen], layer)
        for features, chosen, layer in zip(maps, members, layers, strict=False)
    ]
    order = torch.cat(members)
    return torch.cat(pooled)[order.scatter(0, order, torch.arange(order.shape[0]))]
