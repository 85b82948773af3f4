"""Deciding when native CPU operators run in place of a layer: only if that changes nothing.

A layer's ``forward`` asks ``fuse`` once, and is otherwise plain PyTorch. The forms that answer are
registered beside each model, and are made of the helpers here.
"""

from collections.abc import Callable
from typing import Any, TypeGuard, TypeVar

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from mmswin.ops import native, overrides
from mmswin.ops.cosine import normalise_heads
from mmswin.ops.overrides import is_standard
from mmswin.ops.patches import pad_to_patches

Form = TypeVar("Form", bound=Callable[[Any, Tensor], Tensor])

_NATIVE_BACKENDS = ("auto", "cpu")
_AUTOCAST_TAKES_DEVICE = hasattr(torch, "get_autocast_dtype")  # since torch 2.4
_forms: dict[type, Callable[[Any, Tensor], Tensor]] = {}


def fuse(layer: Any, x: Tensor) -> Tensor | None:
    """What ``layer`` gives for ``x``, from its fused form; None if its plain code has to run."""
    form = _forms.get(type(layer))
    return form(layer, x) if form is not None and can_fuse(layer.backend, x) else None


def fused_form(kind: type[nn.Module]) -> Callable[[Form], Form]:
    """Register what ``fuse`` runs for exactly this class. A subclass may compute something else."""

    def register(form: Form) -> Form:
        _forms[kind] = form
        return form

    return register


def share_fused_form(kind: type[nn.Module], subclass: type[nn.Module]) -> None:
    """For a subclass that is known to compute the same."""
    if kind in _forms:
        _forms[subclass] = _forms[kind]


def can_fuse(backend: str, x: Tensor, *parameters: Tensor | None) -> bool:
    """Whether native operators may take a ``[B, H, W, C]`` map and these parameters."""
    return (
        backend in _NATIVE_BACKENDS
        and native.refusal(x, *parameters) is None
        and x.ndim == 4
        and all(tensor is None or tensor.dtype == torch.float32 for tensor in (x, *parameters))
        and not _is_autocasting()
        and overrides.interception(overrides.LAYER_FUNCTIONS) is None
    )


def checkpoint(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``function(x)``, which the backward pass computes again, fusing the same parts."""
    if not torch.is_grad_enabled():
        return function(x)
    # The re-entrant kind skips a block whose input is frozen, and breaks DDP.
    fixed = overrides.with_fixed_answers(function)
    return torch.utils.checkpoint.checkpoint(fixed, x, use_reentrant=False)


def project_padding(linear: Any, x: Tensor, kind: type[nn.Module] = nn.Linear) -> Tensor | None:
    """What ``linear`` makes of the zero tokens that pad ``x``: its bias, unless it is modified."""
    if type(linear) in (kind, nn.Linear) and not overrides.is_altered(linear):
        return linear.bias
    return linear(x.new_zeros(1, 1, 1, x.shape[3])).flatten()


def apply_linear(linear: nn.Module, x: Tensor, backend: str) -> Tensor:
    """``linear(x)``."""
    if is_standard(linear, nn.Linear) and can_fuse(backend, x, linear.weight, linear.bias):
        return native.project(x, linear.weight, linear.bias, None, None, 0.0, (1, 1))
    return linear(x)


def apply_norm(norm: nn.Module, x: Tensor, backend: str) -> Tensor:
    """``norm(x)``."""
    if is_standard_norm(norm) and can_fuse(backend, x, norm.weight, norm.bias):
        return native.layer_norm(x, norm.weight, norm.bias, norm.eps, False)
    return norm(x)


def apply_cosine(qkv: Tensor, scale: Tensor, backend: str) -> Tensor:
    """``normalise_heads(qkv, scale)``."""
    return (native.cosine if can_fuse(backend, qkv, scale) else normalise_heads)(qkv, scale)


def apply_patch_convolution(
    conv: nn.Module, image: Tensor, patch_size: tuple[int, int], backend: str
) -> Tensor:
    """``conv`` on the image padded to whole patches, as ``[B, H, W, C]``."""
    if is_patch_convolution(conv, patch_size) and can_fuse(backend, image, conv.weight, conv.bias):
        pixels, weight = image.permute(0, 2, 3, 1), conv.weight.flatten(1)
        return native.project(pixels, weight, conv.bias, None, None, 0.0, patch_size)
    return conv(pad_to_patches(image, patch_size)).permute(0, 2, 3, 1)


def channels_first(x: Tensor, norm: nn.Module | None, backend: str) -> Tensor:
    """``norm(x)``, or else ``x``, as ``[B, C, H, W]``.

    The result is contiguous, because compiled mmcv's RoIAlign misreads channels-last maps.
    """
    if is_standard_norm(norm) and can_fuse(backend, x, norm.weight, norm.bias):
        return native.layer_norm(x, norm.weight, norm.bias, norm.eps, True)
    return (x if norm is None else norm(x)).permute(0, 3, 1, 2).contiguous()


def is_standard_norm(norm: object) -> TypeGuard[nn.LayerNorm]:
    return (
        is_standard(norm, nn.LayerNorm)
        and norm.weight is not None
        and norm.bias is not None
        and norm.weight.ndim == 1
    )


def is_patch_convolution(conv: object, patch_size: tuple[int, int]) -> TypeGuard[nn.Conv2d]:
    return (
        is_standard(conv, nn.Conv2d)
        and conv.kernel_size == conv.stride == patch_size
        and (conv.padding, conv.dilation, conv.groups) == ((0, 0), (1, 1), 1)
    )


def is_idle_dropout(dropout: object, kind: type[nn.Dropout] = nn.Dropout) -> bool:
    return is_standard(dropout, kind) and (dropout.p == 0 or not dropout.training)


def _is_autocasting() -> bool:
    if _AUTOCAST_TAKES_DEVICE:
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()
