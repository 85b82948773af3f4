"""mmengine reads a checkpoint with a bare ``torch.load``.

So ``load_from``, resuming and the inferencers cannot take safetensors, a model folder, a Hub id or
the authors' classifiers, whose pickled config needs a class that is not installed. They also run
whatever code a file holds: before torch 2.6, for a download, and in OneDL's fork. The repair sends
every scheme through mmswin's reader. A loader that the user registers still fetches its files.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.runner.checkpoint"
# The entries that resuming puts to use.
_RESUMED = ("state_dict", "optimizer", "param_schedulers", "message_hub", "meta")


def load_from_mmswin(filename: str, map_location: Any = None) -> dict[str, Any]:
    """mmengine logs the end of this function's name as the back end."""
    import logging

    from mmengine.logging import print_log

    from mmswin.checkpoint import origins
    from mmswin.checkpoint.read import read_checkpoint
    from mmswin.checkpoint.unpickling import skipped_in

    checkpoint = read_checkpoint(filename, map_location)
    origins.remember(checkpoint)
    content: Any = checkpoint.content
    if skipped := sorted(skipped_in([content.get(entry) for entry in _RESUMED])):
        print_log(
            f"{filename} holds objects that were not loaded, since that would run code: "
            f"{', '.join(skipped)}. If you need and trust them, pass them to "
            "torch.serialization.add_safe_globals.",
            logger="current",
            level=logging.WARNING,
        )
    if str((checkpoint.files or [filename])[0]).endswith(".safetensors"):
        return {"meta": {}, "state_dict": content}  # mmseg counts on a 'meta'
    return content


def _is_needed() -> bool:
    # Unless the user has set torch's switch for unpickling everything.
    switch = os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "")
    return switch.lower() not in ("1", "y", "yes", "true")


def _apply() -> None:
    loaders = sys.modules[_MODULE].CheckpointLoader
    choose = loaders._get_checkpoint_loader

    # At each load, since schemes can be registered at any time.
    def choose_safely(path: str) -> Callable[..., Any]:
        from mmswin.checkpoint.schemes import load_safely

        load = choose(path)
        if getattr(load, "__module__", None) == _MODULE:
            return load_from_mmswin
        return functools.wraps(load)(functools.partial(load_safely, load))

    loaders._get_checkpoint_loader = staticmethod(choose_safely)


REPAIR = Repair(
    name="checkpoint-formats",
    summary="lets mmengine read safetensors, Hub ids and the authors' files, running no code",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
