"""mmengine's schemes: the model zoos, and storage such as ``s3://`` that has a loader there."""

import os
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from mmswin.checkpoint.files import read_file
from mmswin.errors import CheckpointError, did_you_mean

Loader = Callable[[str, Any], Any]

_TORCHVISION = ("torchvision://", "modelzoo://")
ZOOS = (*_TORCHVISION, "open-mmlab://", "openmmlab://")
_DIVERTING = threading.RLock()


def in_zoo(name: str) -> str:
    """The URL for a zoo's name, or the path that the user's ``open_mmlab.json`` gives for it."""
    from mmengine.runner import checkpoint as zoos

    model = name.partition("://")[2]
    if name.startswith(_TORCHVISION):
        title, places = "a torchvision", zoos.get_torchvision_models()
        place = places.get(model.lower()) or places.get(f"{model.lower()}.default")
    else:
        title, places = "an OpenMMLab", zoos.get_external_models()
        place = places.get(zoos.get_deprecated_model_names().get(model, model))
    if not place:
        raise CheckpointError(f"{name} is not {title} model.{did_you_mean(model, places)}")
    return place if "://" in place else os.path.join(zoos._get_mmengine_home(), place)


def loader_for(name: str) -> Loader | None:
    """The loader that mmengine, or its user, has registered for the scheme of ``name``."""
    from mmengine.runner.checkpoint import CheckpointLoader

    loaders = CheckpointLoader._schemes.items()
    return next((load for scheme, load in loaders if scheme and re.match(scheme, name)), None)


def load_safely(load: Loader, name: str, map_location: Any) -> Any:
    """Let ``load`` fetch the file, but read it ourselves.

    A loader does both in one function, so its call of ``torch.load`` is diverted.
    """
    caller = threading.current_thread()

    def diverted(f: Any, map_location: Any = None, *arguments: Any, **options: Any) -> Any:
        if threading.current_thread() is not caller:
            return original(f, map_location, *arguments, **options)
        if isinstance(f, str | os.PathLike):
            return read_file(Path(f), name, map_location)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with (copy := Path(folder, "checkpoint")).open("wb") as file:
                shutil.copyfileobj(f, file)
            return read_file(copy, name, map_location)

    with _DIVERTING:
        original, torch.load = torch.load, diverted
        try:
            return load(name, map_location)
        finally:
            torch.load = original
