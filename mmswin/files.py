"""Writing files so that they are whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmswin.errors import ArgumentError


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A hidden name to write to. It becomes ``file`` once it is on the disk, or is removed."""
    partial = partial_name(file)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can flush a folder
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_file(file: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        with replacing(file) as partial:
            partial.write_bytes(data)
    except OSError as error:
        raise ArgumentError(f"Cannot write {file}: {error.strerror}.") from error


def partial_name(file: Path) -> Path:
    return file.with_name(f".{file.name}.partial")


def remove_partial_files(folder: str | Path) -> None:
    """Clear up after a process that was killed while it wrote."""
    for file in Path(folder).glob(partial_name(Path("*")).name):
        file.unlink(missing_ok=True)


def make_folder(folder: str | Path, flag: str) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(
            f"Cannot use {folder} as a folder: {error.strerror}. Choose another {flag}."
        ) from error
