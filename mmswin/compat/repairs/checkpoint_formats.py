"""mmengine reads a checkpoint with a bare ``torch.load``.

So ``load_from``, resuming and the inferencers cannot take safetensors, a model folder, a Hub id or
the authors' classifiers, whose pickled config needs a class that is not installed. Before torch 2.6
they also run whatever code a file holds. The repair registers mmswin's reader for paths and URLs.
"""

import os
import sys
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.runner.checkpoint"
_SCHEMES = ("", "http://", "https://")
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
    if checkpoint.files[0].suffix == ".safetensors":
        return {"meta": {}, "state_dict": content}  # mmseg counts on a 'meta'
    return content


def _is_needed() -> bool:
    if os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "").lower() in ("1", "y", "yes", "true"):
        return False  # torch's switch for a user who wants everything unpickled
    loaders = sys.modules[_MODULE].CheckpointLoader._schemes
    return all(loaders[scheme].__module__ == _MODULE for scheme in _SCHEMES)


def _apply() -> None:
    sys.modules[_MODULE].CheckpointLoader.register_scheme(_SCHEMES, load_from_mmswin, force=True)


REPAIR = Repair(
    name="checkpoint-formats",
    summary="lets mmengine read safetensors, Hub ids and the authors' files, running no code",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
