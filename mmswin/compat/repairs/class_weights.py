"""mmseg's cross-entropy looks up a weight for every pixel's label, and 255 has none.

The repair works out the divisor that it wants. An ignored pixel counts 1, as it does without class
weights, or nothing with ``avg_non_ignore``.
"""

import functools
import inspect
import sys
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmseg.models.losses.cross_entropy_loss"


def _is_needed() -> bool:
    import torch

    try:
        sys.modules[_MODULE].cross_entropy(
            torch.zeros(1, 2, 1), torch.full((1, 1), 255), None, torch.ones(2), ignore_index=255
        )
    except IndexError:
        return True
    return False


def _apply() -> None:
    module: Any = sys.modules[_MODULE]
    original, signature = module.cross_entropy, inspect.signature(module.cross_entropy)

    @functools.wraps(original)
    def cross_entropy(*arguments: Any, **options: Any) -> Any:
        call = signature.bind(*arguments, **options)
        call.apply_defaults()
        given = call.arguments
        is_mean = given["reduction"] == "mean" and given["avg_factor"] is None
        if is_mean and given["class_weight"] is not None:
            is_ignored = given["label"] == given["ignore_index"]
            weights = given["class_weight"][given["label"].masked_fill(is_ignored, 0)]
            given["avg_factor"] = weights.masked_fill(is_ignored, not given["avg_non_ignore"]).sum()
        return original(**given)

    module.cross_entropy = cross_entropy


REPAIR = Repair(
    name="class-weights",
    summary="lets mmseg's class weights work on masks with ignored pixels",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
