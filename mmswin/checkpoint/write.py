"""Writing checkpoints, completely or not at all."""

import filecmp
import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmswin.errors import CheckpointError
from mmswin.files import replacing

Writer = Callable[[Path], None]


def standalone(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Tensors that each own their memory. torch saves all that a view is part of."""
    owned, seen = {}, set()
    for key, tensor in tensors.items():
        storage = tensor.untyped_storage()
        is_whole = tensor.is_contiguous() and storage.nbytes() == tensor.nbytes
        if not is_whole or storage.data_ptr() in seen:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        seen.add(storage.data_ptr())
        owned[key] = tensor.detach()
    return owned


def torch_file(content: Any) -> Writer:
    def write(path: Path) -> None:
        with path.open("wb") as file:  # given a path, torch would write its name into the bytes
            torch.save(content, file)

    return write


def safetensors_file(tensors: dict[str, Tensor]) -> Writer:
    def write(path: Path) -> None:
        from safetensors import SafetensorError
        from safetensors.torch import save_file

        path.touch()
        usual_mode = path.stat().st_mode
        try:
            save_file(tensors, path, metadata={"format": "pt"})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        path.chmod(usual_mode)  # safetensors makes its files private

    return write


def json_file(content: Mapping[str, Any]) -> Writer:
    def write(path: Path) -> None:
        path.write_text(json.dumps(content, indent=2) + "\n")

    return write


def write_files(files: Mapping[Path, Writer], sources: Collection[Path], overwrite: bool) -> None:
    """Write files of one folder. None takes its name before all are complete.

    An existing file is replaced only with ``overwrite``, or by the same bytes; a source never is.
    """
    path = next(iter(files))
    try:
        for path in files:
            if path.is_dir():
                raise CheckpointError(f"{path} is a folder. Name the file to write.")
            if any(_is_same(path, source) for source in sources):
                raise CheckpointError(
                    f"{path} is the source itself, or a part of it. Choose another destination."
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as drafts:
            for path, write in files.items():
                write(draft := drafts.enter_context(replacing(path)))
                if path.exists() and not (overwrite or filecmp.cmp(path, draft, shallow=False)):
                    raise CheckpointError(
                        f"{path} exists, with other content. Choose another name, or add --force."
                    )
    except CheckpointError:
        raise
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        cause = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", error)
        raise CheckpointError(f"Cannot write {path}: {cause}.") from error


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)
