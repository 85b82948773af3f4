"""Telling a recorded run from an eager one, where sizes are plain numbers and caches are safe.

Some of these questions have only private names in torch, which are not looked up on import.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

Result = TypeVar("Result")

# torch.compiler gained these two questions in torch 2.3 and 2.7.
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_TELLS_EXPORT_FROM_COMPILE = hasattr(torch.compiler, "is_exporting")


def _is_exporting() -> bool:
    """Under torch.compile, torch 2.11's answer is always yes. The flag behind it is right."""
    is_claimed = _TELLS_EXPORT_FROM_COMPILE and torch.compiler.is_exporting()
    return is_claimed and getattr(torch.compiler, "_is_exporting_flag", True)


def is_exporting() -> bool:
    """Whether this run is being recorded as a graph that will run without mmswin."""
    return bool(_is_exporting() or torch.jit.is_tracing())


def is_deploying() -> bool:
    """``is_exporting``, except for a bare ``torch.jit`` trace, which is how FLOPs are counted."""
    return bool(_is_exporting() or (torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()))


def may_vary(*sizes: int) -> bool:
    """Whether this run is being recorded as a graph that must serve other values of these sizes."""
    if not _is_compiling() and not _is_exporting():
        return is_deploying()
    if not _TELLS_EXPORT_FROM_COMPILE:  # nor has it the question below
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # loads sympy

    return not all(has_static_value(size) for size in sizes)


def smaller(first: int, second: int) -> int:
    """``min`` of sizes, without a branch. ``torch.jit`` traces sizes as tensors."""
    if isinstance(first, Tensor):
        return first.clamp(max=second)
    return cast(int, torch.sym_min(first, second))


def is_tracing() -> bool:
    """Whether this run is being recorded at all, so that code must not branch on a size."""
    return bool(_is_compiling()) or is_exporting()


def may_be_exporting() -> bool:
    """``is_exporting``, or any recorded run in a torch that is too old to tell."""
    return is_exporting() if _TELLS_EXPORT_FROM_COMPILE else is_tracing()


def is_transforming() -> bool:
    """Whether a ``torch.func`` transform or forward-mode differentiation is under way."""
    if may_be_exporting():  # older torch cannot record the questions below
        return False
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def has_function_mode() -> bool:
    """Whether a ``TorchFunctionMode`` is active, other than the one that sets a default device."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode).__name__ != "DeviceContext" for mode in modes)


def dispatch_modes() -> list[Any]:
    return torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def cached_constant(build: Callable[..., Result]) -> Callable[..., Result]:
    """Share the tensors of ``build(device, *key)`` between eager calls, blocks and models.

    The result is called with a tensor in place of the device. Callers must not write to what it
    returns.
    """

    @functools.lru_cache(maxsize=64)
    def cached(device: torch.device, *key: Hashable) -> Result:
        # A tensor made in inference mode could not serve a later training step.
        with torch.inference_mode(False):
            return build(device, *key)

    @functools.wraps(build)
    def lookup(like: Tensor, *key: Hashable) -> Result:
        return (cached if _may_share(like) else build)(like.device, *key)

    vars(lookup)["cache_clear"] = cached.cache_clear
    return lookup


def _may_share(like: Tensor) -> bool:
    return not (
        is_tracing()
        or type(like) not in (Tensor, torch.nn.Parameter)
        # A mode such as FakeTensorMode would leave its own kind of tensor in the cache.
        or dispatch_modes()
        or has_function_mode()
        # A CUDA graph would go on reading a tensor that the cache has since dropped.
        or (like.is_cuda and torch.cuda.is_current_stream_capturing())
    )
