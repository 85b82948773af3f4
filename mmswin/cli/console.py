"""One console for a run of several processes."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import pairwise

from mmswin import launchers

_JOINT_COMMANDS = ("train", "test")
_SECONDS_FOR_THE_MAIN_PROCESS = 10


def rank_in_run(arguments: Sequence[str]) -> int:
    """This process's rank. It is 0 for a command that works alone, even under a launcher."""
    is_alone = "--launcher=none" in arguments or ("--launcher", "none") in pairwise(arguments)
    return launchers.rank() if arguments and arguments[0] in _JOINT_COMMANDS and not is_alone else 0


@contextmanager
def only_rank_zero_prints(rank: int) -> Iterator[None]:
    """Silence another rank, and hold back its failure.

    Most mistakes stop every process. The launcher ends the rest as soon as the first one exits, so
    a rank that is still alive after its wait has a failure of its own to report.
    """
    if rank == 0 or os.environ.get("MMSWIN_TRACEBACK"):
        yield
        return
    nowhere = open(os.devnull, "w")  # noqa: SIM115  (loggers keep it)
    try:
        with redirect_stdout(nowhere), redirect_stderr(nowhere):
            yield
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code in (1, 2):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(_SECONDS_FOR_THE_MAIN_PROCESS + rank % 16)
        raise
