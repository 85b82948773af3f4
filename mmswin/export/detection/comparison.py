"""mmdet's own detections in the graph's form, and how far a file's are from them."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmswin.export.detection.support import stages
from mmswin.export.graphs import TOLERANCE, Mismatch

# A box may be off by the tolerance times this many pixels.
_BOX_UNIT = 32
# Rounding can reorder nearly equal scores, and then NMS keeps another box. This share may differ.
_TIES = 0.05


def predict(model: Any, padded: Tensor, size: Sequence[int], threshold: float) -> list[Tensor]:
    """``model.predict``, stopped before it pastes the masks. This changes the model."""
    roi = model.roi_head
    roi.test_cfg.score_thr = threshold
    if roi.with_mask:
        last = stages(roi.mask_head)[-1]

        def unpasted(mask_preds: Tensor, labels: Tensor, activate_map: bool, **_: Any) -> Tensor:
            masks = mask_preds[range(len(labels)), 0 if last.class_agnostic else labels]
            return masks if activate_map else masks.sigmoid()

        last._predict_by_feat_single = unpasted
    meta = {"img_shape": tuple(size), "ori_shape": tuple(size), "scale_factor": (1.0, 1.0)}
    samples = model.predict(padded, [DetDataSample(metainfo=meta) for _ in padded], rescale=False)
    found = [sample.pred_instances for sample in samples]
    outputs = [torch.cat([each[key] for each in found]) for key in ("bboxes", "scores", "labels")]
    outputs.append(torch.cat([torch.full((len(each),), i) for i, each in enumerate(found)]))
    if roi.with_mask:
        # An image without detections has empty masks of its own size.
        masks = [each.masks for each in found if len(each)]
        outputs.append(torch.cat(masks) if masks else _no_masks(roi))
    return outputs


def _no_masks(roi: Any) -> Tensor:
    extractor, head = stages(roi.mask_roi_extractor)[-1], stages(roi.mask_head)[-1]
    pooled = torch.zeros(1, extractor.out_channels, *extractor.roi_layers[0].output_size)
    return head(pooled)[:0, 0]


def difference(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest error among detections that both have, in any order."""
    total = max(len(actual[0]), len(expected[0]))
    errors = torch.zeros(0)
    if len(actual[0]) and len(expected[0]):
        distances = torch.cdist(_rows(actual), _rows(expected), p=torch.inf)
        errors = min(
            (nearest[nearest <= TOLERANCE] for nearest in (distances.amin(0), distances.amin(1))),
            key=len,
        )
    if total - len(errors) > _TIES * total:
        raise Mismatch(f"matches only {len(errors)} of {total} detections")
    return errors.max().item() if len(errors) else 0.0


def _rows(outputs: Sequence[Tensor]) -> Tensor:
    boxes, *others = (each.double().reshape(len(each), -1) for each in outputs)
    return torch.cat([boxes / _BOX_UNIT, *others], dim=1)
