"""The names of a run's checkpoints, and the pointer to the last one."""

import os
import re
from pathlib import Path

from mmswin.files import replacing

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
