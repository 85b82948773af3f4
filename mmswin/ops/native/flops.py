"""FLOP formulas of the native operators, for torch's ``FlopCounterMode``.

They are handed to each counter that is found running. ``register_flop_formula`` would have to be
called on import, and its module loads Triton, or warns if that is missing.
"""

from collections.abc import Callable
from typing import Any

import torch

from mmswin.ops.tracing import dispatch_modes, is_tracing

_FORMULAS: dict[Any, Callable[..., int]] = {}


def add_formula(operator: Any, count: Callable[..., int]) -> None:
    """``count`` takes the operator's arguments, and may look only at the tensors' shapes."""

    def formula(*arguments: Any, **outputs: Any) -> int:
        # Older torch passes shapes in place of tensors.
        return count(
            *(torch.empty(a, device="meta") if isinstance(a, torch.Size) else a for a in arguments)
        )

    _FORMULAS[operator.overloadpacket] = formula


def inform_active_counters() -> None:
    for formulas in _active_formulas():
        for operator, formula in _FORMULAS.items():
            formulas.setdefault(operator, formula)


def is_counting() -> bool:
    return not is_tracing() and bool(_active_formulas())


def _active_formulas() -> list[Any]:
    """Those of each counter that is running."""
    counters = [getattr(mode, "counter", mode) for mode in dispatch_modes()]
    found = [
        getattr(counter, "flop_registry", None) or getattr(counter, "flop_mapping", None)
        for counter in counters
    ]
    return [formulas for formulas in found if formulas is not None]
