"""On resuming, mmengine executes the config text that a checkpoint of mmcv 1.x carries.

It only wants that run's ``gpu_ids``. The repair takes the text out of the checkpoint first.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.runner"
_RUNNERS = ("Runner", "FlexibleRunner")


def _is_needed() -> bool:
    return "fromstring" in sys.modules[_MODULE].Runner.resume.__code__.co_names


def _without_config(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def resume(runner: Any, *args: Any, **kwargs: Any) -> None:
        from mmengine.hooks import Hook

        class DropConfigHook(Hook):
            def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
                checkpoint.get("meta", {}).pop("config", None)

        runner.register_hook(DropConfigHook(), "LOWEST")
        original(runner, *args, **kwargs)

    return resume


def _apply() -> None:
    for name in _RUNNERS:
        runner = getattr(sys.modules[_MODULE], name)
        runner.resume = _without_config(runner.resume)


REPAIR = Repair(
    name="resumed-config",
    summary="keeps mmengine from executing the config in a checkpoint that it resumes",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
