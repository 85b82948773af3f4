"""Which launcher started this process. Its variables tell, before torch is loaded."""

import os
from typing import NamedTuple

from mmswin.errors import ArgumentError


class _Launcher(NamedTuple):
    program: str
    rank: str  # the names of its variables
    world_size: str


# torchrun comes first: srun may start one on each node. A batch script has SLURM_NTASKS too,
# although it is a single process, but only srun's tasks have a step's count.
_LAUNCHERS = {
    "pytorch": _Launcher("torchrun", "LOCAL_RANK", "WORLD_SIZE"),
    "mpi": _Launcher("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "slurm": _Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}
CHOICES = ("auto", "none", *_LAUNCHERS)


def _has_started_this_process(name: str) -> bool:
    launcher = _LAUNCHERS[name]
    return launcher.rank in os.environ and launcher.world_size in os.environ


def detect() -> str:
    """The launcher that started this process as one of several, or ``'none'``."""
    name = next(filter(_has_started_this_process, _LAUNCHERS), None)
    if name == "slurm" and "SLURM_PTY_PORT" in os.environ:  # a shell of `srun --pty` has no peers
        return "none"
    return name if name and int(os.environ[_LAUNCHERS[name].world_size]) > 1 else "none"


def rank() -> int:
    """This process's place among those that were started with it."""
    name = detect()
    if name == "none":
        return 0
    return int(os.environ.get("RANK" if name == "pytorch" else _LAUNCHERS[name].rank, 0))


def tell_mmengine(name: str) -> None:
    """mmengine reads the world size from SLURM_NTASKS, which may be the whole job's."""
    if name == "slurm":
        os.environ["SLURM_NTASKS"] = os.environ[_LAUNCHERS[name].world_size]


def choose(asked: str) -> str:
    """The launcher that ``--launcher`` means here."""
    if asked not in CHOICES:
        raise ArgumentError(f"--launcher must be one of {', '.join(CHOICES)}; got {asked!r}.")
    if asked == "auto":
        return detect()
    if asked != "none" and not _has_started_this_process(asked):
        raise ArgumentError(
            f"--launcher {asked} is for processes that {_LAUNCHERS[asked].program} starts, and it "
            "did not start this one. Leave the flag out, or use tools/dist_train.sh, "
            "tools/dist_test.sh or tools/slurm_train.sh."
        )
    return asked
