"""Making a differentiable torch operator of a computation on the native kernels.

A computation is a ``NamedTuple`` of arguments, tensors first, with the methods of ``Computation``.
It is registered as three operators, so that torch.compile and profilers see both passes:

- ``mmswin::NAME``, the one to call;
- ``mmswin::NAME_forward``, which also returns a stash: what backward needs besides the arguments;
- ``mmswin::NAME_backward``.

This uses ``torch.library.Library``, since torch 2.1 has no ``custom_op``.
"""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, get_type_hints

import torch
from torch import Tensor

from mmswin.ops.native import flops, kernels
from mmswin.ops.precision import autocast_off
from mmswin.ops.tracing import is_tracing

Arguments = ParamSpec("Arguments")
# The gradients that are wanted, by argument name. The first argument's is uninitialised, and has to
# be written; the others start at zero, and are added to.
Gradients = dict[str, Tensor]

_LIBRARY = torch.library.Library("mmswin", "FRAGMENT")
_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Sequence[int]: "int[]",
    Sequence[float]: "float[]",
    int: "int",
    float: "float",
    bool: "bool",
}


class Computation(Protocol):
    """``forward`` and ``backward`` get float32 tensors, and an input that is not empty."""

    def definition(self) -> Tensor:
        """The same result from standard operators. Second derivatives come from this."""

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        """Of the output and of the stash."""

    def flops(self) -> int:
        """Of the forward pass's matrix products."""

    def forward(self, out: Tensor, stash: Tensor | None) -> None: ...

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None: ...


def register(
    name: str, computation: Callable[Arguments, Computation], *, strided_input: bool = False
) -> Callable[Arguments, Tensor]:
    """Register the operators, and return a function that calls ``mmswin::NAME``.

    Tensors are made contiguous, except for the first if ``strided_input``.
    """
    operator = _Operator(name, computation, strided_input).public

    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        if not is_tracing():
            flops.inform_active_counters()
        return operator(*arguments, **keywords)

    return call


class _Operator:
    def __init__(self, name: str, computation: Callable[..., Computation], strided: bool) -> None:
        self.computation, self.strided = computation, strided
        types = {field: _SCHEMA_TYPES[hint] for field, hint in get_type_hints(computation).items()}
        self.tensor_names = [field for field, kind in types.items() if kind.startswith("Tensor")]
        schema = ", ".join(f"{kind} {field}" for field, kind in types.items())
        # Not a list, over which vmap cannot loop.
        gradients = ", ".join("Tensor" for _ in self.tensor_names)

        self.public = _define(
            f"{name}({schema}) -> Tensor",
            CPU=lambda *arguments: self._forward(arguments, keep_stash=False)[0],
            Meta=lambda *arguments: self._fake_forward(*arguments)[0],
            Autograd=self._record,
        )
        self.forward = _define(
            f"{name}_forward({schema}) -> (Tensor, Tensor)",
            CPU=lambda *arguments: self._forward(arguments, keep_stash=True),
            Meta=self._fake_forward,
        )
        self.backward = _define(
            f"{name}_backward(Tensor grad, Tensor stash, bool[] wanted, {schema}) -> ({gradients})",
            CPU=lambda *arguments: _as_returned(self._backward(*arguments)),
            Meta=lambda *arguments: _as_returned(self._fake_backward(*arguments)),
        )
        flops.add_formula(self.public, lambda *arguments: computation(*arguments).flops())
        flops.add_formula(self.forward, lambda *arguments: computation(*arguments).flops())
        # One product for each operand's gradient, as torch counts the definition.
        flops.add_formula(self.backward, lambda *arguments: 2 * computation(*arguments[3:]).flops())

    def _record(self, *arguments: Any) -> Tensor:
        tensors = arguments[: len(self.tensor_names)]
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
            return _Differentiable.apply(self, *arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return self.public(*arguments)

    def _prepare(self, arguments: Sequence[Any]) -> Computation:
        first, *others = arguments
        # Widened here rather than by the caller, so that half precision is what autograd keeps.
        if first.dtype in (torch.float16, torch.bfloat16):
            first = first.float()
        return self.computation(
            first if self.strided else first.contiguous(),
            *(other.contiguous() if isinstance(other, Tensor) else other for other in others),
        )

    def _forward(self, arguments: Sequence[Any], keep_stash: bool) -> tuple[Tensor, Tensor | None]:
        first, computation = arguments[0], self._prepare(arguments)
        out_shape, stash_shape = computation.shapes()
        out = kernels.empty(first, *out_shape)
        stash = kernels.empty(first, *stash_shape) if keep_stash else None
        if out.numel():
            computation.forward(out, stash)
        return out.to(first.dtype), stash

    def _backward(
        self, grad: Tensor, stash: Tensor, wanted: list[bool], *arguments: Any
    ) -> tuple[Tensor, ...]:
        gradients = {
            name: kernels.empty(tensor, *tensor.shape)
            for name, tensor, is_wanted in zip(self.tensor_names, arguments, wanted, strict=False)
            if is_wanted
        }
        for name in gradients.keys() - self.tensor_names[: bool(grad.numel())]:
            gradients[name].zero_()
        if grad.numel():
            computation = self._prepare(arguments)
            computation.backward(grad.float().contiguous(), stash.contiguous(), gradients)
        return tuple(
            gradients[name].to(tensor.dtype) if name in gradients else grad.new_empty(0)
            for name, tensor in zip(self.tensor_names, arguments, strict=False)
        )

    def _fake_forward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        first, (out_shape, stash_shape) = arguments[0], self.computation(*arguments).shapes()
        return first.new_empty(out_shape), first.new_empty(stash_shape, dtype=torch.float32)

    def _fake_backward(
        self, grad: Tensor, stash: Tensor, wanted: list[bool], *arguments: Any
    ) -> tuple[Tensor, ...]:
        return tuple(
            tensor.new_empty(tensor.shape) if is_wanted else grad.new_empty(0)
            for tensor, is_wanted in zip(arguments, wanted, strict=False)
        )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: _Operator, *arguments: Any) -> Tensor:
        count = len(operator.tensor_names)
        out, stash = operator.forward(*arguments)
        ctx.operator, ctx.settings = operator, arguments[count:]
        ctx.save_for_backward(stash, *arguments[:count])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        stash, *tensors = ctx.saved_tensors
        wanted = list(ctx.needs_input_grad[1 : 1 + len(tensors)])
        if torch.is_grad_enabled():  # create_graph=True
            # Aliases, so that each gradient is partial even if one argument was made from another.
            aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
            with autocast_off(grad):
                out = ctx.operator.computation(*aliases, *ctx.settings).definition()
            inputs = [alias for alias, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
            found = iter(torch.autograd.grad(out, inputs, grad, create_graph=True))  # type: ignore[arg-type]
        else:
            flops.inform_active_counters()
            results = ctx.operator.backward(grad, stash, wanted, *tensors, *ctx.settings)
            results = [results] if isinstance(results, Tensor) else results
            found = (result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted)
        return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)


def _as_returned(results: tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
    """An operator returns a lone tensor bare."""
    return results if len(results) > 1 else results[0]


def _define(schema: str, **implementations: Callable[..., Any]) -> Any:
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    for dispatch_key, implementation in implementations.items():
        _LIBRARY.impl(name, implementation, dispatch_key)
    return getattr(torch.ops.mmswin, name).default
