"""torch's convolutions, norms and linear layers on ``[B, H, W, C]`` maps.

Each ``is_`` function says whether the function after it may stand in for a call of the module.
"""

from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks import wrappers
from mmengine.model.utils import _BatchNormXd
from torch import Tensor, nn

from mmswin.acceleration.maps import channels_first, channels_last
from mmswin.ops import native
from mmswin.ops.native import library
from mmswin.ops.native.convolution import CHANNEL_STEP, Convolution
from mmswin.ops.overrides import is_standard, watch

_BATCH_NORMS = (nn.BatchNorm2d, _BatchNormXd)  # the second is what a SyncBN is reverted to
# On fewer values than this, torch's norm is done before ours has worked out its coefficients.
LEAST_NORMALISED = 1 << 17

for _kind in (*_BATCH_NORMS, nn.SyncBatchNorm, nn.GroupNorm, nn.ReLU, nn.Dropout2d):
    watch(_kind)
watch(nn.ConvTranspose2d)
watch(wrappers.ConvTranspose2d, overridden=nn.ConvTranspose2d)
watch(wrappers.Linear, overridden=nn.Linear)
watch(wrappers.Conv2d, "_conv_forward", overridden=nn.Conv2d)


def is_plain(module: Any, *kinds: type[nn.Module]) -> bool:
    """Whether it is a standard one of ``kinds``, whose parameters the operators can read."""
    return any(is_standard(module, kind) for kind in kinds) and all(
        each is None or (native.refusal(each) is None and each.dtype == torch.float32)
        for each in (getattr(module, "weight", None), getattr(module, "bias", None))
    )


def is_linear(module: Any) -> bool:
    return is_plain(module, nn.Linear, wrappers.Linear)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return native.project(x, weight, bias, None, None, 0.0, (1, 1))


def is_convolution(conv: Any) -> TypeGuard[nn.Conv2d]:
    """1x1 or 3x3, and keeping the map's size."""
    return (
        is_plain(conv, nn.Conv2d, wrappers.Conv2d)
        and (conv.kernel_size, conv.padding) in (((1, 1), (0, 0)), ((3, 3), (1, 1)))
        and (conv.stride, conv.dilation, conv.groups) == ((1, 1), (1, 1), 1)
        and conv.padding_mode == "zeros"
    )


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    norm: Any = None,
    relu: bool = False,
    addend: Tensor | None = None,
) -> Tensor:
    """``relu(norm(conv(x) + addend))``. Only a 3x3 convolution takes an addend."""
    if torch.is_grad_enabled() or not (norm is None or _has_fixed_statistics(norm)):
        x = _convolve(x, weight, bias, addend, None, False)
        if norm is not None:
            return _normalise(x, norm, relu)
        return x.relu_() if relu else x
    scale = None
    if norm is not None:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias + scale * ((0 if bias is None else bias) - norm.running_mean)
    return _convolve(x, weight, bias, addend, scale, relu)


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    scale: Tensor | None,
    relu: bool,
) -> Tensor:
    if weight.shape[2] == 1:
        matrix = weight.flatten(1)
        x = linear(x, matrix if scale is None else matrix * scale[:, None], bias)
        return x.relu_() if relu else x
    arguments = (x, weight, bias, addend, scale, relu)
    # Where torch's BLAS beats our matrix product, its convolution may well beat ours too.
    is_faster = library.active is not None and library.active.multiplies
    if is_faster and weight.shape[0] % CHANNEL_STEP == weight.shape[1] % CHANNEL_STEP == 0:
        return native.convolution(*arguments)
    return Convolution(*arguments).definition()


def _has_fixed_statistics(norm: Any) -> bool:
    return (
        is_plain(norm, *_BATCH_NORMS, nn.SyncBatchNorm)
        and not norm.training
        and all(each is not None for each in (norm.weight, norm.bias, norm.running_mean))
    )


def _normalise(x: Tensor, norm: Any, relu: bool) -> Tensor:
    is_grouped = is_plain(norm, nn.GroupNorm)
    is_batched = is_plain(norm, *_BATCH_NORMS) and norm.training and norm.momentum is not None
    is_native = (is_grouped or is_batched) and norm.weight is not None and norm.bias is not None
    if not is_native or x.numel() < LEAST_NORMALISED:
        out = norm(channels_first(x))
        return channels_last(F.relu(out) if relu else out)

    pixels = x.reshape(len(x) if is_grouped else 1, -1, x.shape[3])
    moments = native.moments(pixels.detach(), norm.num_groups if is_grouped else x.shape[3])
    if is_batched and norm.track_running_stats:
        count = pixels.shape[1]
        norm.running_mean.lerp_(moments[0, 0], norm.momentum)
        norm.running_var.lerp_(moments[1, 0] * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return native.group_norm(pixels, norm.weight, norm.bias, moments, norm.eps, relu).view(x.shape)
