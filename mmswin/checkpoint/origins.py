"""Which file a state dict came from, which mmengine forgets between reading and loading."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from mmswin.checkpoint.read import UNNAMED, Checkpoint, flatten

_by_tensor = WeakIdKeyDictionary()


def remember(checkpoint: Checkpoint) -> None:
    # Without its content, which would keep the tensors alive.
    described = replace(checkpoint, content={})
    for tensor in checkpoint.model_tensors().values():
        _by_tensor[tensor] = described


def recall(state_dict: Mapping[str, Any]) -> Checkpoint:
    """``state_dict`` as a checkpoint, with its file's name and configs if they are known."""
    known = (_by_tensor.get(tensor) for tensor in flatten(state_dict).values())
    return replace(next(filter(None, known), Checkpoint(UNNAMED, {})), content=state_dict)
