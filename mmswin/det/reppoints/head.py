"""RepPoints v2: boxes from learned points, checked against corners and a map of the boxes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import MlvlPointGenerator
from mmdet.models.utils import multi_apply
from mmdet.utils import ConfigType, OptConfigType, OptMultiConfig
from mmengine.structures import InstanceData
from torch import Tensor

from mmswin.backbones.arguments import integer
from mmswin.det.reppoints.boxes import as_rows, clip, points_to_boxes, snap_corners
from mmswin.det.reppoints.criterion import Criterion, Maps
from mmswin.det.reppoints.layers import CornerBlock, PointConv, plain_conv, tower
from mmswin.errors import ArgumentError, ConfigError
from mmswin.ops.precision import at_least_float32, autocast_off
from mmswin.registry import MODELS

_CORNER_MAPS = 6  # a score and an (x, y) offset for each of two corners


@MODELS.register_module()
class RepPointsV2Head(BaseDenseHead):
    """The head of Chen et al., https://arxiv.org/abs/2007.08508, for any single-stage detector.

    Args:
        feat_channels: The width of the towers.
        point_feat_channels: The width of the convolutions that predict or read points.
        corner_dim: The width at which corners are pooled.
        stacked_convs: The depth of the class tower, and of the box tower.
        shared_stacked_convs: Further convolutions, for the corner and semantic branches.
        num_points: The points of each position: a square number, of which two are corners.
        gradient_mul: The share of the second stage's gradient that reaches the first points.
        point_strides: The strides of the neck's levels.
        point_base_scale: Box losses measure in this many strides.
        corner_refine: Whether predicted boxes snap to the corner maps.
        train_cfg: ``init.assigner``, ``refine.assigner`` and ``heatmap.gaussian_iou``.
        test_cfg: As for mmdet's dense heads, but ``nms_pre`` counts positions, not classes at them.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        *,
        norm_cfg: ConfigType,
        loss_cls: ConfigType,
        loss_bbox_init: ConfigType,
        loss_bbox_refine: ConfigType,
        loss_heatmap: ConfigType,
        loss_offset: ConfigType,
        loss_sem: ConfigType,
        feat_channels: int = 256,
        point_feat_channels: int = 256,
        corner_dim: int = 64,
        stacked_convs: int = 3,
        shared_stacked_convs: int = 1,
        num_points: int = 9,
        gradient_mul: float = 0.1,
        point_strides: Sequence[int] = (8, 16, 32, 64, 128),
        point_base_scale: float = 4,
        corner_refine: bool = True,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(init_cfg)
        side = math.isqrt(max(num_points, 4))
        if side * side != num_points:
            raise ArgumentError(f"num_points={num_points} must be a square from 4 up, such as 9.")
        self.num_classes, self.point_strides = num_classes, tuple(point_strides)
        self.gradient_mul, self.corner_refine = gradient_mul, corner_refine
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.prior_generator = MlvlPointGenerator(self.point_strides, offset=0)

        width, point_width = feat_channels, point_feat_channels
        self.cls_convs = tower(
            in_channels, width, integer("stacked_convs", stacked_convs), norm_cfg
        )
        self.reg_convs = tower(in_channels, width, stacked_convs, norm_cfg)
        self.shared_convs = tower(width, width, shared_stacked_convs, norm_cfg)
        self.hem_tl = CornerBlock(width, corner_dim, ("top", "left"), norm_cfg)
        self.hem_br = CornerBlock(width, corner_dim, ("bottom", "right"), norm_cfg)
        self.reppoints_cls_conv = PointConv(width + _CORNER_MAPS, point_width, side)
        self.reppoints_cls_out = plain_conv(point_width, num_classes, 1, is_score=True)
        self.reppoints_pts_init_conv = plain_conv(width, point_width, 3)
        self.reppoints_pts_init_out = plain_conv(point_width, 2 * num_points, 1)
        self.reppoints_pts_refine_conv = PointConv(width + _CORNER_MAPS, point_width, side)
        self.reppoints_pts_refine_out = plain_conv(point_width, 2 * num_points, 1)
        self.reppoints_hem_tl_score_out = plain_conv(width, 1, 3, is_score=True)
        self.reppoints_hem_br_score_out = plain_conv(width, 1, 3, is_score=True)
        self.reppoints_hem_tl_offset_out = plain_conv(width, 2, 3)
        self.reppoints_hem_br_offset_out = plain_conv(width, 2, 3)
        self.reppoints_sem_out = plain_conv(width, num_classes, 1, is_score=True)
        self.reppoints_sem_embedding = ConvModule(width, width, 1, norm_cfg=norm_cfg)

        losses = {
            "loss_cls": loss_cls,
            "loss_bbox_init": loss_bbox_init,
            "loss_bbox_refine": loss_bbox_refine,
            "loss_heatmap": loss_heatmap,
            "loss_offset": loss_offset,
            "loss_sem": loss_sem,
        }
        self.criterion = (
            Criterion(self.prior_generator, point_base_scale, losses, train_cfg)
            if train_cfg
            else None
        )

    def forward(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        """The fields of ``Maps``."""
        return multi_apply(self._forward_level, levels)

    def _forward_level(self, x: Tensor) -> tuple[Tensor, ...]:
        for_classes, for_points = self.cls_convs(x), self.reg_convs(x)
        shared = self.shared_convs(for_points)
        context = self.reppoints_sem_embedding(shared)
        for_classes, for_points = for_classes + context, for_points + context

        for_corners = shared + context
        top_left, bottom_right = self.hem_tl(for_corners), self.hem_br(for_corners)
        corners = torch.cat(
            [
                self.reppoints_hem_tl_score_out(top_left),
                self.reppoints_hem_br_score_out(bottom_right),
                self.reppoints_hem_tl_offset_out(top_left),
                self.reppoints_hem_br_offset_out(bottom_right),
            ],
            1,
        )

        first = self.reppoints_pts_init_out(F.relu(self.reppoints_pts_init_conv(for_points)))
        first = at_least_float32(first)  # half precision cannot tell the cells of a wide map apart
        points = first.detach().lerp(first, self.gradient_mul)
        for_classes = self.reppoints_cls_conv(torch.cat([for_classes, corners], 1), points)
        for_points = self.reppoints_pts_refine_conv(torch.cat([for_points, corners], 1), points)
        return (
            self.reppoints_cls_out(F.relu(for_classes)),
            first,
            first.detach() + self.reppoints_pts_refine_out(F.relu(for_points)),
            corners[:, :2],
            corners[:, 2:],
            self.reppoints_sem_out(shared),
        )

    def loss_by_feat(self, *arguments: Any) -> dict[str, Tensor]:
        """Takes the six maps, then the batch's objects, image metas and ignored objects."""
        maps, (objects, metas, *rest) = Maps(*arguments[:6]), arguments[6:]
        if self.criterion is None:
            raise ConfigError("RepPointsV2Head cannot train without the model's train_cfg.")
        self._require_strides(maps, metas[0])
        ignored = rest[0] if rest and rest[0] else [None] * len(objects)
        with autocast_off(maps.cls[0]):
            return self.criterion(maps, objects, metas, ignored)

    def predict_by_feat(
        self,
        *outputs: Sequence[Tensor],
        batch_img_metas: Sequence[Mapping[str, Any]],
        cfg: OptConfigType = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        maps, cfg = Maps(*outputs), cfg or self.test_cfg
        self._require_strides(maps, batch_img_metas[0])
        priors = self.prior_generator.grid_priors(
            [level.shape[2:] for level in maps.cls], device=maps.cls[0].device, with_stride=True
        )
        results = []
        with autocast_off(maps.cls[0]):
            for index, meta in enumerate(batch_img_metas):
                image = Maps(*([level[index].detach() for level in each] for each in maps))
                found = self._candidates(image, priors, meta["img_shape"], cfg)
                results.append(self._bbox_post_process(found, cfg, rescale, with_nms, meta))
        return results

    def _candidates(
        self, image: Maps, priors: Sequence[Tensor], size: Sequence[int], cfg: ConfigType
    ) -> InstanceData:
        all_boxes, all_scores = [], []
        for level, positions in enumerate(priors):
            scores = as_rows([image.cls[level]]).sigmoid()
            boxes = clip(points_to_boxes(as_rows([image.points_refine[level]]), positions), size)
            if 0 < cfg.get("nms_pre", 0) < len(scores):
                best = scores.amax(1).topk(cfg["nms_pre"]).indices
                scores, boxes = scores[best], boxes[best]
            if self.corner_refine and level > 0:
                finer = 0 if level <= 2 else 1
                corners = image.corner_score[finer], image.corner_offset[finer]
                boxes = clip(snap_corners(boxes, *corners, self.point_strides[finer]), size)
            all_boxes.append(boxes)
            all_scores.append(scores)
        scores = torch.cat(all_scores)
        rows, labels = (scores > cfg.get("score_thr", 0)).nonzero(as_tuple=True)
        boxes = torch.cat(all_boxes)[rows]
        return InstanceData(bboxes=boxes, scores=scores[rows, labels], labels=labels)

    def _require_strides(self, maps: Maps, meta: Mapping[str, Any]) -> None:
        """With other strides the model would still train, on boxes in the wrong places."""
        if "batch_input_shape" not in meta:
            return
        side, sides = meta["batch_input_shape"][1], [level.shape[3] for level in maps.cls]
        if len(sides) != len(self.point_strides) or any(
            abs(cells - side / stride) > 1
            for cells, stride in zip(sides, self.point_strides, strict=True)
        ):
            raise ConfigError(
                f"The head has point_strides={list(self.point_strides)}, but on an image {side} "
                f"wide its inputs are {sides} wide. Change those, the backbone's out_indices, or "
                "the neck's start_level and num_outs."
            )
