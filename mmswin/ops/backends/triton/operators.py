"""The kernels as torch operators, for autograd, torch.compile and FLOP counters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mmswin.errors import BackendError
from mmswin.ops.geometry import WindowGeometry
from mmswin.ops.native.attention import attention_flops
from mmswin.ops.native.flops import add_formula, inform_active_counters
from mmswin.ops.tracing import is_tracing

if TYPE_CHECKING:
    from mmswin.ops.backends.triton.launch import Launcher

_LIBRARY = torch.library.Library("mmswin", "FRAGMENT")
_INPUTS = (
    "Tensor qkv, Tensor bias_table, Tensor pad_value, int[2] window, int[2] shift, "
    "bool pad_after_shift, float scale"
)


def register() -> None:
    """Define ``mmswin::triton_attention`` and ``mmswin::triton_attention_backward``."""
    _LIBRARY.define(f"triton_attention({_INPUTS}) -> (Tensor, Tensor)")
    _LIBRARY.define(
        f"triton_attention_backward(Tensor grad_output, Tensor output, Tensor log_sums, {_INPUTS})"
        " -> (Tensor, Tensor, Tensor)"
    )
    for name, real, fake, flops, derivative, save in (
        ("triton_attention", _forward, _fake_forward, _forward_flops, _derivative, _save),
        ("triton_attention_backward", _backward, _fake_backward, _backward_flops, _refuse, None),
    ):
        for device in ("CUDA", "CPU"):  # the CPU is for Triton's interpreter
            _LIBRARY.impl(name, real, device)
        torch.library.register_fake(f"mmswin::{name}", fake, lib=_LIBRARY)
        torch.library.register_autograd(
            f"mmswin::{name}", derivative, setup_context=save, lib=_LIBRARY
        )
        add_formula(getattr(torch.ops.mmswin, name).default, flops)


def _launcher(
    qkv: Tensor,
    bias_table: Tensor,
    pad_value: Tensor,
    window: Sequence[int],
    shift: Sequence[int],
    pad_after_shift: bool,
    scale: float,
) -> "Launcher":
    from mmswin.ops.backends.triton.launch import Launcher

    geometry = WindowGeometry((window[0], window[1]), (shift[0], shift[1]), pad_after_shift)
    return Launcher(qkv, bias_table, pad_value, geometry, scale)


def _forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    return _launcher(*inputs).forward()


def _backward(
    grad_output: Tensor, output: Tensor, log_sums: Tensor, *inputs: Any
) -> tuple[Tensor, ...]:
    return _launcher(*inputs).backward(grad_output, output, log_sums)


def _fake_forward(qkv: Tensor, bias_table: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    *size, channels = qkv.shape
    return qkv.new_empty(*size, channels // 3), bias_table.new_empty(*size, bias_table.shape[1])


def _fake_backward(
    grad_output: Tensor, output: Tensor, log_sums: Tensor, *inputs: Any
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:3])
    ctx.settings = inputs[3:]
    ctx.mark_non_differentiable(output[1])


def _derivative(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    if not is_tracing():
        inform_active_counters()
    gradients = torch.ops.mmswin.triton_attention_backward(
        grad_output, *ctx.saved_tensors, *ctx.settings
    )
    return *gradients, *(None for _ in ctx.settings)


def _refuse(ctx: Any, *gradients: Tensor) -> None:
    raise BackendError(
        "attn_backend='triton' has no second derivative. attn_backend='reference' has one."
    )


def _forward_flops(
    qkv: Tensor, table: Tensor, pad_value: Tensor, window: list[int], *_: Any
) -> int:
    return attention_flops(
        (*qkv.shape[:3], qkv.shape[3] // 3), WindowGeometry((window[0], window[1]))
    )


def _backward_flops(grad_output: Tensor, output: Tensor, log_sums: Tensor, *inputs: Any) -> int:
    """Four products for the forward's two. Computing the scores again is not the model's work."""
    return 2 * _forward_flops(*inputs)
