"""Deformable convolution, plain (v1) and modulated (v2)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torchvision
from torch import Tensor

from mmswin.compat.operators.gradients import write_gradients
from mmswin.ops.precision import at_least_float32

# mmcv's names for stride, padding and dilation, each as (rows, columns).
_V1_NAMES = (("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW"))
_V2_NAMES = (("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w"))


def _fit(field: Tensor, size: tuple[int, int]) -> Tensor:
    """Read offsets or masks as mmcv does: from the start of each image's memory.

    DyHead relies on this, by passing fields that are larger than the output.
    """
    channels = field.shape[1]
    start = field.flatten(1)[:, : channels * size[0] * size[1]]
    return at_least_float32(start.unflatten(1, (channels, *size)))


def _convolve(
    features: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    size: tuple[int, int],
    settings: list[tuple[int, int]],
) -> Tensor:
    return torchvision.ops.deform_conv2d(
        at_least_float32(features),
        _fit(offset, size),
        at_least_float32(weight),
        None if bias is None else at_least_float32(bias),
        *settings,
        mask=None if mask is None else _fit(mask, size),
    )


def _convolution(like_output: Tensor, options: dict[str, Any]) -> Callable[..., Tensor]:
    names = _V1_NAMES if "dH" in options else _V2_NAMES
    settings = [(options[rows], options[columns]) for rows, columns in names]
    return partial(_convolve, size=(like_output.shape[2], like_output.shape[3]), settings=settings)


def deform_conv_forward(
    features: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: Any
) -> None:
    output.copy_(_convolution(output, options)(features, weight, offset))


def deform_conv_backward_input(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_features: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    *_: Tensor,
    **options: Any,
) -> None:
    convolve = _convolution(grad_output, options)
    write_gradients(
        lambda features, offset: convolve(features, weight.detach(), offset),
        [features, offset],
        grad_output,
        [grad_features, grad_offset],
    )


def deform_conv_backward_parameters(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    *_: Tensor,
    **options: Any,
) -> None:
    convolve = _convolution(grad_output, options)
    # The output is linear in the weight, so its gradient is the same at the zeros it is given.
    write_gradients(
        lambda weight: convolve(features.detach(), weight, offset.detach()),
        [grad_weight],
        grad_output * options["scale"],
        [grad_weight],
    )


def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: Any) -> None:
    features, weight, bias, _, offset, mask, output, _ = tensors
    convolve = _convolution(output, options)
    output.copy_(convolve(features, weight, offset, mask, bias if with_bias else None))


def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: Any) -> None:
    features, weight, bias, _, offset, mask, _ = tensors[:7]
    grad_features, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = tensors[7:]
    count = 5 if with_bias else 4
    write_gradients(
        _convolution(grad_output, options),
        [features, weight, offset, mask, bias][:count],
        grad_output,
        [grad_features, grad_weight, grad_offset, grad_mask, grad_bias][:count],
    )
