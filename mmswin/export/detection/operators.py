"""ONNX's own RoiAlign and NonMaxSuppression, for a module that is being recorded.

Only ``symbolic`` reaches the file. ``forward`` gives the tracer a tensor of the right kind to go on
with, so these compute nothing in torch.
"""

from typing import Any

import torch
from torch import Tensor

from mmswin.ops.tracing import smaller

# The score of a box that has been dropped. It keeps its place, so all images have as many boxes.
DROPPED = -1.0


class RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, boxes: Tensor, images: Tensor, layer: Any) -> Tensor:
        return features.new_zeros(boxes.shape[0], features.shape[1], *layer.output_size)

    @staticmethod
    def symbolic(graph: Any, features: Any, boxes: Any, images: Any, layer: Any) -> Any:
        return graph.op(
            "RoiAlign",
            features,
            boxes,
            images,
            coordinate_transformation_mode_s="half_pixel" if layer.aligned else "output_half_pixel",
            mode_s="avg",
            output_height_i=layer.output_size[0],
            output_width_i=layer.output_size[1],
            sampling_ratio_i=layer.sampling_ratio,
            spatial_scale_f=layer.spatial_scale,
        )


class _NonMaxSuppression(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        return torch.zeros(1, 3, dtype=torch.long)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)


def suppress(boxes: Tensor, scores: Tensor, iou: float, least: Tensor, most: int) -> Tensor:
    """NMS within each row of ``[rows, N, 4]`` boxes: the scores, with ``DROPPED`` for the losers.

    A row keeps at most ``most`` boxes, and only those that score above ``least``.
    """
    limits = (torch.tensor([most]), torch.tensor([float(iou)]), least)
    chosen = _NonMaxSuppression.apply(boxes, scores[:, None], *limits)
    kept, flat = chosen[:, 0] * scores.shape[1] + chosen[:, 2], scores.reshape(-1)
    return torch.full_like(flat, DROPPED).scatter(0, kept, flat[kept]).reshape(scores.shape)


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest ``count`` of each row, or all if there are fewer, and their places."""
    return scores.topk(smaller(scores.shape[1], count), dim=1)


def take(boxes: Tensor, places: Tensor) -> Tensor:
    """``[B, N, 4]`` boxes at ``[B, K]`` places."""
    return boxes.gather(1, places[:, :, None].expand(-1, -1, 4))
