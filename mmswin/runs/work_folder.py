"""A work folder's checkpoints, which of them a run resumes, and the lock against other runs."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import CheckpointLoader

from mmswin import launchers
from mmswin.checkpoint.files import read_file
from mmswin.checkpoint.read import require_checkpoint
from mmswin.errors import ArgumentError, CheckpointError
from mmswin.files import make_folder, replacing
from mmswin.settings import Settings, read_settings
from mmswin.wording import warn

POINTER = "last_checkpoint"  # mmengine's file that names the newest checkpoint
EXTRA = "_extra"  # marks a checkpoint saved out of turn, which the next one replaces
_NUMBERED = re.compile(rf"(epoch_\d+|iter_\d+|(epoch_\d+_)?iter_\d+{EXTRA})\.pth")


class Resumed(NamedTuple):
    checkpoint: str
    seed: int | None
    settings: Settings  # of its config


def checkpoint_folder(cfg: Config) -> Path:
    """The work folder, or its namesake in the checkpoint hook's ``out_dir``, as in mmengine."""
    out_dir = ((cfg.get("default_hooks") or {}).get("checkpoint") or {}).get("out_dir")
    work_dir = os.path.abspath(cfg.work_dir)
    if not out_dir or out_dir == work_dir or "://" in str(out_dir):
        return Path(cfg.work_dir)
    return Path(out_dir, Path(work_dir).name)


def numbered_checkpoints(folder: str | Path) -> list[Path]:
    """A folder's checkpoints in the order of training. Their dates do not survive a copy."""
    files = [file for file in Path(folder).glob("*.pth") if _NUMBERED.fullmatch(file.name)]
    return sorted(files, key=lambda file: [int(part) for part in re.findall(r"\d+", file.name)])


def point_to(checkpoint: str | Path, work_dir: str | Path) -> None:
    """Make ``checkpoint`` the one that ``--resume`` takes."""
    with replacing(Path(work_dir, POINTER)) as partial:
        partial.write_bytes(os.fsencode(checkpoint))


def last_checkpoint(work_dir: str | Path) -> Path | None:
    """The newest checkpoint of a work folder, even one that has been moved or copied."""
    return next(iter(_newest_first(work_dir, work_dir)), None)


def best_checkpoint(work_dir: str | Path) -> Path | None:
    """The one that ``save_best`` kept, and the latest if it kept several. Else the last."""
    last = last_checkpoint(work_dir)
    best = (last.parent if last else Path(work_dir)).glob("best_*.pth")
    by_step = sorted((int("0" + "".join(re.findall(r"\d+$", f.stem))), f) for f in best)
    return by_step[-1][1] if by_step else last


def find_resumed(resume: str, cfg: Config) -> Resumed | None:
    """``resume`` is a checkpoint, a work folder, or ``'auto'`` for the config's own."""
    if resume != "auto" and not Path(resume).is_dir():
        require_checkpoint(resume)
        if "://" not in resume and not Path(resume).expanduser().exists():
            raise ArgumentError(f"--resume {resume}: there is no such folder. Check the path.")
        return _read(resume)
    is_own = _is_own_folder(resume, cfg)
    work_dir, folder = (cfg.work_dir, checkpoint_folder(cfg)) if is_own else (resume, resume)
    if "://" in (pointed := _pointed_at(work_dir)):  # an object store's writes are whole
        return _read(pointed)
    candidates = _newest_first(work_dir, folder)
    if not candidates and resume != "auto":
        raise ArgumentError(f"--resume {resume}: that folder has no {POINTER}. Name a file.")
    for file in candidates:
        try:
            return _read(str(file))
        except CheckpointError as error:
            if file == candidates[-1]:
                raise
            warn(f"{error} Trying the checkpoint before it.")
    return None


def require_free(cfg: Config, *, resume: str | bool | None, overwrite: bool) -> None:
    """Refuse a run that would write over checkpoints that it does not continue."""
    if _is_locked(Path(cfg.work_dir)):
        raise _busy(cfg.work_dir)
    if overwrite or not (others := displaced(cfg, resume)):
        return
    what = f"{len(others)} checkpoints, up to" if len(others) > 1 else "the checkpoint"
    if isinstance(resume, str):
        problem, remedy = f"that this run does not continue from {resume}", "Choose"
    else:
        problem, remedy = "of an earlier run", "Continue it with --resume, choose"
    raise ArgumentError(
        f"{checkpoint_folder(cfg)} holds {what} {others[-1].name}, {problem}. {remedy} another "
        "--work-dir, or pass --overwrite to delete them."
    )


def displaced(cfg: Config, resume: str | bool | None) -> list[Path]:
    """The checkpoints in a run's way: another run's, or those after the one that it resumes."""
    if resume is True or (resume and _is_own_folder(resume, cfg)):
        return []
    folder = checkpoint_folder(cfg)
    numbered = numbered_checkpoints(folder)
    last = next(iter(_newest_first(cfg.work_dir, folder)), None)
    start = Path(resume).expanduser().resolve() if resume else None
    if start is not None and start.parent == folder.resolve():
        names = [file.name for file in numbered]
        if start.name in names:
            return numbered[names.index(start.name) + 1 :]
        if last is not None and start == last.resolve():
            return []
    others = [*sorted(folder.glob("best_*.pth")), *numbered]
    if last is not None and last.parent == folder and last not in others:
        others.append(last)
    return [file for file in others if file.resolve() != start]


@contextmanager
def locked(work_dir: str | Path) -> Iterator[None]:
    """Hold the folder while a run lasts. The system lets go of it when the process dies."""
    if not is_main_process():
        yield
        return
    make_folder(work_dir, "--work-dir")
    try:
        lock = Path(work_dir, ".lock").open("a")  # noqa: SIM115
    except OSError as error:
        raise ArgumentError(
            f"Cannot write in {work_dir}: {error.strerror}. Choose another --work-dir."
        ) from error
    with lock:
        if not _take(lock):
            raise _busy(work_dir)
        yield


def _is_locked(work_dir: Path) -> bool:
    # Any other rank would find the lock that its own run holds.
    if not is_main_process() or launchers.rank() != 0:
        return False
    try:
        with (work_dir / ".lock").open("r+") as lock:
            return not _take(lock)
    except OSError:
        return False


def _take(lock: Any) -> bool:
    """A POSIX lock: forked loader workers would inherit filelock's, and keep it after a kill."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some file systems have no locks
            return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _busy(work_dir: str | Path) -> ArgumentError:
    return ArgumentError(
        f"Another run is training in {work_dir} now. Stop it, or choose another --work-dir."
    )


def _is_own_folder(resume: str, cfg: Config) -> bool:
    own = (Path(cfg.work_dir).resolve(), checkpoint_folder(cfg).resolve())
    return resume == "auto" or Path(resume).expanduser().resolve() in own


def _pointed_at(work_dir: str | Path) -> str:
    pointer = Path(work_dir, POINTER)
    return os.fsdecode(pointer.read_bytes()).strip() if pointer.is_file() else ""


def _newest_first(work_dir: str | Path, folder: str | Path) -> list[Path]:
    """The pointer is in ``work_dir``, and the checkpoints are in ``folder``."""
    numbered = numbered_checkpoints(folder)[::-1]
    if not (text := _pointed_at(work_dir)):
        return numbered
    beside = Path(folder, Path(text.replace("\\", "/")).name)
    if beside in numbered:
        return numbered[numbered.index(beside) :]
    # It has a name of its own, was saved elsewhere, or has been deleted.
    return [file for file in (beside, Path(text)) if file.is_file()][:1] + numbered


def _read(checkpoint: str) -> Resumed:
    if Path(checkpoint).is_file():
        content = read_file(Path(checkpoint), checkpoint)
    else:
        content = CheckpointLoader.load_checkpoint(checkpoint, "cpu")
    meta = content.get("meta") if isinstance(content, dict) else None
    meta = meta if isinstance(meta, dict) else {}
    return Resumed(checkpoint, meta.get("seed"), read_settings(meta.get("cfg")))
