"""The files of a run: their names, and writing them so that they are whole or absent."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

POINTER = "last_checkpoint"  # mmengine's file that names the newest checkpoint
EXTRA = "_extra"  # marks a checkpoint saved out of turn, which the next one replaces
_NUMBERED = re.compile(rf"(epoch_\d+|iter_\d+|(epoch_\d+_)?iter_\d+{EXTRA})\.pth")


def numbered_checkpoints(folder: str | Path) -> list[Path]:
    """A folder's checkpoints in the order of training. Their dates do not survive a copy."""
    files = [file for file in Path(folder).glob("*.pth") if _NUMBERED.fullmatch(file.name)]
    return sorted(files, key=lambda file: [int(part) for part in re.findall(r"\d+", file.name)])


def point_to(checkpoint: str | Path, work_dir: str | Path) -> None:
    with replacing(Path(work_dir, POINTER)) as partial:
        partial.write_bytes(os.fsencode(checkpoint))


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


def partial_name(file: Path) -> Path:
    return file.with_name(f".{file.name}.partial")


def remove_partial_files(folder: str | Path) -> None:
    """Clear up after a process that was killed while it wrote."""
    for file in Path(folder).glob(partial_name(Path("*")).name):
        file.unlink(missing_ok=True)
