"""Running standard modules as native CPU operators, wherever nobody can tell the difference.

A native operator reads a module's parameters and never calls it. So it stands in only for the
exact class that it knows, with no hook, on float32 CPU tensors. Anything else is called as usual.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeGuard, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from mmswin.ops import native
from mmswin.ops.tracing import is_tracing, may_be_exporting

Kind = TypeVar("Kind", bound=nn.Module)
_Answers = dict[tuple[Callable[[nn.Module], bool], nn.Module], bool]

_fixed_answers: ContextVar[_Answers | None] = ContextVar("fixed_answers", default=None)
_NATIVE_BACKENDS = ("auto", "cpu")
_AUTOCAST_TAKES_DEVICE = hasattr(torch, "get_autocast_dtype")  # since torch 2.4


def can_fuse(backend: str, x: Tensor, *parameters: Tensor | None) -> bool:
    """Whether native operators may take a ``[B, H, W, C]`` map and these parameters."""
    return (
        backend in _NATIVE_BACKENDS
        and native.refusal(x, *parameters) is None
        and x.ndim == 4
        and all(tensor is None or tensor.dtype == torch.float32 for tensor in (x, *parameters))
        and not _is_autocasting()
    )


def is_standard(module: object, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether calling ``module`` would run ``kind.forward`` and nothing else."""
    if may_be_exporting():  # nothing is fused then, and older torch cannot record these questions
        return False
    return type(module) is kind and _ask(_is_unobserved, module)


def has_own_forward(module: nn.Module) -> bool:
    """Whether a hook or a wrapper may make this one module return something else than its class."""
    return not may_be_exporting() and _ask(_is_altered, module)


def with_fixed_choices(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """``function``, fusing at every call what it fused at the first.

    A recomputation must save the same tensors, even if a hook has come or gone meanwhile.
    """
    if is_tracing():
        return function
    answers: _Answers = {}

    def run(x: Tensor) -> Tensor:
        token = _fixed_answers.set(answers)
        try:
            return function(x)
        finally:
            _fixed_answers.reset(token)

    return run


def _ask(question: Callable[[nn.Module], bool], module: nn.Module) -> bool:
    answers = None if is_tracing() else _fixed_answers.get()
    answer = question(module)
    return answer if answers is None else answers.setdefault((question, module), answer)


def _is_altered(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in module.__dict__


def _is_unobserved(module: nn.Module) -> bool:
    return not (
        _is_altered(module)
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def is_standard_norm(norm: object) -> TypeGuard[nn.LayerNorm]:
    return (
        is_standard(norm, nn.LayerNorm)
        and norm.weight is not None
        and norm.bias is not None
        and norm.weight.ndim == 1
    )


def is_idle_dropout(dropout: object, kind: type[nn.Dropout] = nn.Dropout) -> bool:
    return is_standard(dropout, kind) and (dropout.p == 0 or not dropout.training)


def apply_linear(linear: nn.Module, x: Tensor, backend: str) -> Tensor:
    """``linear(x)``."""
    if is_standard(linear, nn.Linear) and can_fuse(backend, x, linear.weight, linear.bias):
        return native.project(x, linear.weight, linear.bias, None, None, 0.0, (1, 1))
    return linear(x)


def apply_norm(norm: nn.Module, x: Tensor, backend: str, channels_first: bool = False) -> Tensor:
    """``norm(x)``, as a contiguous ``[B, C, H, W]`` if ``channels_first``."""
    if is_standard_norm(norm) and can_fuse(backend, x, norm.weight, norm.bias):
        return native.layer_norm(x, norm.weight, norm.bias, norm.eps, channels_first)
    return norm(x).permute(0, 3, 1, 2).contiguous() if channels_first else norm(x)


def _is_autocasting() -> bool:
    if _AUTOCAST_TAKES_DEVICE:
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()
