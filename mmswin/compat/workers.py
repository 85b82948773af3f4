"""Reaching spawned processes, such as data loader workers on macOS and Windows."""

from collections.abc import Callable
from typing import Any


class _CallOnUnpickling:
    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return _call_and_pass_on, (self.function,)


def _call_and_pass_on(function: Callable[[], None]) -> _CallOnUnpickling:
    function()
    return _CallOnUnpickling(function)


def run_in_children(function: Callable[[], None]) -> None:
    """Have each spawned descendant call ``function`` before it unpickles its work.

    multiprocessing hands a process's ``_config`` down to its children, and pickles it ahead of
    their target and arguments. A worker's ``init_fn`` would come too late: unpickling the data set
    already imports mmdet.
    """
    from multiprocessing.process import current_process

    current_process()._config["mmswin"] = _CallOnUnpickling(function)  # type: ignore[attr-defined]
