"""Since torch 2.6, ``torch.load`` refuses the training logs inside mmengine's own checkpoints.

The repair allows just the data types that those logs use. Unsafe unpickling stays off.
"""

from typing import Any

from mmswin.compat.repairs import Repair

_STATISTICS = ("min", "max", "current", "mean")


def _history_statistic(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, with which a log pickles its four statistics."""
    from pickle import UnpicklingError

    from mmengine.logging import HistoryBuffer

    if owner is not HistoryBuffer or name not in _STATISTICS:
        raise UnpicklingError(f"The file asks for attribute {name!r} of {owner!r}; refused.")
    return getattr(HistoryBuffer, name)


def _is_needed() -> bool:
    import torch

    return torch.__version__ >= "2.6"


def _apply() -> None:
    import numpy as np
    import torch
    from mmengine.logging import HistoryBuffer

    allowed: list[Any] = [HistoryBuffer, (_history_statistic, "builtins.getattr")]
    allowed += [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"}]
    # numpy 2 renamed numpy.core, and a checkpoint may come from either side of that change.
    for package in ("numpy.core", "numpy._core"):
        for example in (np.zeros(0), np.float64(0)):
            rebuild: Any = example.__reduce__()[0]
            allowed.append((rebuild, f"{package}.multiarray.{rebuild.__name__}"))
    torch.serialization.add_safe_globals(allowed)


REPAIR = Repair(
    name="checkpoint-globals",
    summary="lets torch's safe loader read the logs in mmengine's checkpoints",
    module="mmengine.runner.checkpoint",
    is_needed=_is_needed,
    apply=_apply,
)
