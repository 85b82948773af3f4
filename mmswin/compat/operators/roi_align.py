"""RoIAlign with average pooling."""

import torch
import torchvision  # noqa: F401  (registers the operators)
from torch import Tensor

from mmswin.errors import MissingOperatorError
from mmswin.ops.precision import at_least_float32

_AVERAGE = 1


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE:
        raise MissingOperatorError("roi_align with pool_mode='max'")
    features = at_least_float32(features)
    # Under deterministic=True, torchvision's wrapper would sample the whole map for every bin on a
    # GPU. The operator's own forward pass is deterministic already.
    pooled = torch.ops.torchvision.roi_align(
        features,
        rois.to(features.dtype),
        spatial_scale,
        aligned_height,
        aligned_width,
        sampling_ratio,
        aligned,
    )
    output.copy_(pooled)


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad_output = at_least_float32(grad_output)
    if torch.are_deterministic_algorithms_enabled():  # a GPU adds in any order, and so refuses
        grad_output, rois = grad_output.cpu(), rois.cpu()
    # Private, but the public route would repeat the forward pass. A test guards its signature.
    gradient = torch.ops.torchvision._roi_align_backward(
        grad_output,
        rois.to(grad_output.dtype),
        spatial_scale,
        aligned_height,
        aligned_width,
        *grad_input.shape,
        sampling_ratio,
        aligned,
    )
    grad_input.copy_(gradient)
