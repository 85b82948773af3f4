"""Hybrid Task Cascade's heads (Chen et al. 2019, arXiv 1901.07518), as published."""

from typing import Any

import torch.nn.functional as F
from mmdet.models import roi_heads
from torch import Tensor

from mmswin.errors import DataError
from mmswin.registry import MODELS


@MODELS.register_module()
class HybridTaskCascadeRoIHead(roi_heads.HybridTaskCascadeRoIHead):
    """mmdet's, but a mask is the mean of all stages'. mmdet 3.3 keeps only the last stage's."""

    def loss(self, x: Any, rpn_results_list: Any, batch_data_samples: Any) -> dict[str, Any]:
        if self.with_semantic and not all("gt_sem_seg" in each for each in batch_data_samples):
            raise DataError(
                "HTC's semantic branch learns from stuff maps, and this data has none. Give the "
                "data set a data_prefix.seg and LoadAnnotations with_seg=True, or train without "
                "the branch: model.roi_head.semantic_head=None."
            )
        return super().loss(x, rpn_results_list, batch_data_samples)

    def _mask_forward(
        self,
        stage: int,
        x: tuple[Tensor, ...],
        rois: Tensor,
        semantic_feat: Tensor | None = None,
        training: bool = True,
    ) -> dict[str, Any]:
        if training:
            return super()._mask_forward(stage, x, rois, semantic_feat)
        extractor = self.mask_roi_extractor[stage]
        features = extractor(x[: extractor.num_inputs], rois)
        if self.with_semantic and "mask" in self.semantic_fusion:
            context = self.semantic_roi_extractor([semantic_feat], rois)
            features = features + F.adaptive_avg_pool2d(context, features.shape[-2:])
        stages, handed_on = [], None
        for head in self.mask_head:
            logits, handed_on = head(features, handed_on if self.mask_info_flow else None)
            stages.append(logits)
        return {"mask_preds": stages}
