"""Substitutes for the functions of ``mmcv._ext``, with their names and calling conventions.

As in the originals, most write their results into tensors that the caller has allocated.
"""

from mmswin.compat.operators.deform_attention import ms_deform_attn_backward, ms_deform_attn_forward
from mmswin.compat.operators.deform_conv import (
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)
from mmswin.compat.operators.focal_loss import (
    sigmoid_focal_loss_backward,
    sigmoid_focal_loss_forward,
)
from mmswin.compat.operators.roi_align import roi_align_backward, roi_align_forward
from mmswin.compat.operators.roi_align_rotated import (
    roi_align_rotated_backward,
    roi_align_rotated_forward,
)
from mmswin.compat.operators.rotated_boxes import box_iou_rotated, nms_rotated
from mmswin.compat.operators.suppression import nms, softnms

__all__ = [
    "box_iou_rotated",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms",
    "nms_rotated",
    "roi_align_backward",
    "roi_align_forward",
    "roi_align_rotated_backward",
    "roi_align_rotated_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "softnms",
]


def get_compiler_version() -> str:
    """For mmcv's report on the environment."""
    return "none (mmcv-lite, with mmswin's substitute operators)"


def get_compiling_cuda_version() -> str:
    return "not available"
