"""Reading one file, or saying what it is instead of a checkpoint."""

import json
import zipfile
from pathlib import Path
from typing import Any

import torch

from mmswin.checkpoint import unpickling
from mmswin.errors import CheckpointError
from mmswin.wording import first_line

_AGAIN = "Download or copy it again."
_UNPACK = "Unpack it and name the checkpoint inside."
_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"


def read_file(path: Path, name: str, map_location: Any = "cpu") -> Any:
    """The content of a torch or safetensors file, whatever its suffix. Errors call it ``name``."""
    start = check_file(path, name)
    try:
        if _is_safetensors(start):
            from safetensors.torch import load_file

            return load_file(path)
        # Through a file object, since torch goes by the suffix of a path. And not by the
        # name torch.load, which may be diverted to this function.
        with path.open("rb") as file:
            return torch.serialization.load(
                file, map_location, pickle_module=unpickling, weights_only=False
            )
    except (MemoryError, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        cause = first_line(error)
        if "magic number" in cause:
            raise CheckpointError(
                f"{name} is a plain pickle, as Detectron2's .pkl files are, not a PyTorch file. "
                "Save the tensors with torch.save."
            ) from error
        raise CheckpointError(f"{name} is truncated or damaged ({cause}). {_AGAIN}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{path} is not readable JSON ({error}). {_AGAIN}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a JSON object. {_AGAIN}")
    return content


def check_file(path: Path, name: str) -> bytes:
    """Refuse what is plainly no checkpoint, without loading it. Returns the first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
        problem = _problem(path, start)
    except OSError as error:
        raise CheckpointError(f"{name} cannot be read: {error.strerror}.") from error
    if problem:
        raise CheckpointError(f"{name} {problem}")
    return start


def _is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"  # the header's length in 8 bytes, then the header


def _problem(path: Path, start: bytes) -> str | None:
    if not start:
        return f"is empty (0 bytes). {_AGAIN}"
    if _is_safetensors(start):
        return None
    if start.startswith(_ZIP):
        return _zip_problem(path)
    # Before the pickle test: torch would unpack a tar archive, whatever its first byte.
    if start[257:262] == b"ustar" or start.startswith(b"\x1f\x8b"):
        return f"is a tar or gzip archive. {_UNPACK} (PyTorch's earliest, tar format is not read.)"
    if start.startswith(_PICKLE):
        return None
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
    if text.startswith(b"<"):
        return (
            "is an HTML or XML page, not a checkpoint: the server probably sent an error, login or "
            "preview page. Use the link to the file itself."
        )
    return f"is neither a PyTorch nor a safetensors file: it starts with {start[:24]!r}."


def _zip_problem(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            records = {record.partition("/")[2] for record in archive.namelist()}
            damaged = _damaged_record(archive) if "data.pkl" in records else None
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return f"is truncated or damaged: its {path.stat().st_size:,} bytes end too soon. {_AGAIN}"
    if damaged:
        return f"is damaged: the checksum of its record {damaged} is wrong. {_AGAIN}"
    if "constants.pkl" in records:
        return "is a TorchScript program, and code is never loaded. Save the model's state_dict()."
    return None if "data.pkl" in records else f"is a zip archive, not a checkpoint. {_UNPACK}"


def _damaged_record(archive: zipfile.ZipFile) -> str | None:
    """torch writes a checksum for each tensor, unless told not to, and never reads one."""
    has_checksums = any(record.CRC for record in archive.infolist())
    return archive.testzip() if has_checksums else None
