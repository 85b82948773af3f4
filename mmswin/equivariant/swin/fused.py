"""Running a norm and group linear layers as one native kernel, for inference on a CPU."""

from typing import Any

import torch
from torch import Tensor

from mmswin.equivariant.swin.fields import FieldNorm
from mmswin.equivariant.swin.frames import Frames
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.layers.fusion import can_fuse, is_standard
from mmswin.ops.native import fourier
from mmswin.ops.tracing import is_tracing


def can_run(backend: str, x: Tensor, norm: Any, *linears: Any) -> bool:
    """Whether nobody could tell. The kernel has no backward pass, and cannot be recorded."""
    if torch.is_grad_enabled() or is_tracing() or x.numel() == 0:
        return False
    if not (norm is None or is_standard(norm, FieldNorm)):
        return False
    if not all(is_standard(e, GroupLinear) and e.mixes and e.form != "dense" for e in linears):
        return False
    modules = linears if norm is None else (norm, *linears)
    return can_fuse(backend, x, *(t for e in modules for t in (e.weight, e.bias)))


def run(
    x: Tensor,
    norm: Any,
    *linears: Any,
    residual: Tensor | None = None,
    leaving: Frames | None = None,
    entering: Frames | None = None,
) -> Tensor:
    """``residual + linears(norm(x))``, with a GELU between two layers.

    ``x`` is the joined batches of ``leaving``, and the result those of ``entering``, if given.
    """
    return fourier.fourier_layers(
        x.contiguous(),
        linears[0].transform.value,
        linears[0].entries,
        [fourier.Layer(each.spectral_matrices(), each.bias) for each in linears],
        None if norm is None else fourier.Norm(norm.weight, norm.bias, norm.eps, norm.joint),
        None if residual is None else residual.contiguous(),
        _places(leaving),
        _places(entering),
    )


def _places(frames: Frames | None) -> list[fourier.Place] | None:
    if frames is None:
        return None
    order = [g for batch in frames.batches for g in batch]
    return [
        fourier.Place(order.index(g), 1 in axes, 2 in axes) for g, axes in enumerate(frames.flips)
    ]
