"""Noticing the hooks, patches and modes that a native operator would bypass.

A native operator reads a module's parameters. It calls neither the module nor torch's functions.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from inspect import isbuiltin
from typing import Any, TypeGuard, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from mmswin.ops.tracing import has_function_mode, is_exporting, is_tracing, may_be_exporting

Kind = TypeVar("Kind", bound=nn.Module)
Answer = TypeVar("Answer")
# An owner, the name of its function, and the original. None is one that was replaced already.
Originals = tuple[tuple[Any, str, Any], ...]

_LIBRARIES = ("torch.nn.", "mmswin.", "mmcv.", "mmdet.", "mmseg.")


def _originals(owner: Any, *names: str) -> Originals:
    found = [(name, getattr(owner, name)) for name in names]
    return tuple((owner, name, f if _is_original(owner, name, f) else None) for name, f in found)


def _is_original(owner: Any, name: str, function: Any) -> bool:
    """A patch may precede our import. ``functools.wraps`` copies its names, but not its globals."""
    if isbuiltin(function):
        return function.__name__ == name
    module = getattr(function, "__globals__", {}).get("__name__", "")
    if not module.startswith(_LIBRARIES):
        return False
    homes = [base.__name__ for base in owner.__mro__] if isinstance(owner, type) else [name]
    return function.__qualname__.partition(".")[0] in homes


# What the standard layers and the standard attention call, and the native operators do not.
LAYER_FUNCTIONS = (
    *_originals(F, "linear", "layer_norm", "gelu", "conv2d", "dropout"),
    *_originals(torch, "layer_norm"),
)
HEAD_FUNCTIONS = _originals(F, "batch_norm", "group_norm", "relu", "interpolate")
ATTENTION_FUNCTIONS = _originals(F, "scaled_dot_product_attention")

_methods: dict[type, Originals] = {}
_answers: ContextVar[dict[Hashable, Any] | None] = ContextVar("answers", default=None)


def watch(kind: type[nn.Module], *methods: str, overridden: type[nn.Module] | None = None) -> None:
    """Let ``is_standard`` accept this class, until its ``forward`` or ``methods`` are patched.

    A patch on the ``overridden`` base counts too.
    """
    inherited = _originals(overridden, "forward", *methods) if overridden else ()
    _methods[kind] = (*inherited, *_originals(kind, "forward", *methods, "__call__"))


for _kind in (nn.Linear, nn.LayerNorm, nn.GELU, nn.Dropout, nn.Identity, nn.Sequential):
    watch(_kind)
watch(nn.Conv2d, *{"_conv_forward"}.intersection(vars(nn.Conv2d)))


def is_standard(module: object, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether calling ``module`` would run the original ``kind.forward`` and nothing else."""
    if may_be_exporting():  # nothing is fused then, and older torch cannot record the question
        return False
    return type(module) is kind and not _ask(_is_observed, module)


def is_altered(module: nn.Module) -> bool:
    """Whether a hook, a patch or a mode may make ``module`` return what its class would not."""
    if may_be_exporting():
        # Exporters and FLOP counters bring hooks, modes and a __call__ of their own.
        return is_exporting() and bool(_patched((*_methods[type(module)][:-1], *LAYER_FUNCTIONS)))
    return _ask(_is_altered, module) or interception(LAYER_FUNCTIONS) is not None


def is_patched(module: nn.Module) -> bool:
    """Whether a watched method has been replaced, in the class or in this instance."""
    methods = _methods.get(type(module))
    return (
        methods is None
        or bool(_patched(methods))
        or any(name in module.__dict__ for _, name, _ in methods)
    )


def interception(functions: Originals) -> str | None:
    """What intercepts calls to these functions, in words, or None if nothing does."""
    return _ask(_interception, functions)


def with_fixed_answers(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """``function``, getting at every call the answers that it got at the first.

    A recomputation must save the same tensors, even if a hook has come or gone meanwhile.
    """
    if is_tracing():
        return function
    answers: dict[Hashable, Any] = {}

    def run(x: Tensor) -> Tensor:
        token = _answers.set(answers)
        try:
            return function(x)
        finally:
            _answers.reset(token)

    return run


def _ask(question: Callable[[Any], Answer], subject: Hashable) -> Answer:
    answers = None if is_tracing() else _answers.get()
    answer = question(subject)
    return answer if answers is None else answers.setdefault((question, subject), answer)


def _patched(functions: Originals) -> str | None:
    for owner, name, original in functions:
        if getattr(owner, name) is not original:
            return name
    return None


def _interception(functions: Originals) -> str | None:
    if has_function_mode():
        return "a TorchFunctionMode is active"
    name = _patched(functions)
    return name and f"torch's {name} has been patched"


def _is_altered(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks) or is_patched(module)


def _is_observed(module: nn.Module) -> bool:
    return bool(
        _is_altered(module)
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )
