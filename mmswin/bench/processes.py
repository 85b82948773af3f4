"""Running each job in a fresh process, since an allocator's history changes time and memory.

Importing torch and the peers takes longer than most jobs. So one process imports them and computes
nothing, and each job runs in a fork of it. Where forking is unsafe, jobs start from scratch.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from typing import Any, TypeVar

import torch

import mmswin.compat
from mmswin.bench import runtimes
from mmswin.bench.plan import Plan
from mmswin.config import toolboxes
from mmswin.distributions import how_to_install
from mmswin.errors import SetupError
from mmswin.ops import tf32
from mmswin.wording import first_line

Result = TypeVar("Result")


class JobError(Exception):
    """A job that raised, or whose process died. The other contenders go on."""


class FreshProcesses:
    """A context within which ``run`` calls functions, each in a process of its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parent = _one_process("spawn")

    def __enter__(self) -> "FreshProcesses":
        return self

    def __exit__(self, *_: object) -> None:
        self._parent.shutdown(cancel_futures=True)

    def preload(self, package: str) -> str | None:
        """Import a package for the jobs to come. Returns why that is impossible, if it is."""
        if find_spec(package) is None:
            return f"{package} is not installed. {how_to_install(package).rstrip('.')}"
        try:
            self._parent.submit(toolboxes.require, package).result()
        except SetupError as error:
            return str(error).rstrip(".")
        return None

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._parent.submit(_in_child, self._plan, function, arguments).result()


def _one_process(start_method: str) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context(start_method), _prepare)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    sys.stdout = sys.stderr  # what a library prints must not end up in the report
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runtimes.switch_off_openvino_telemetry()
    mmswin.compat.activate()


def _end_with_parent() -> None:
    """A pool's worker would otherwise wait for ever once the command is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _in_child(plan: Plan, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    can_fork = sys.platform == "linux" and plan.device == "cpu"
    with _one_process("fork" if can_fork else "spawn") as child:
        try:
            return child.submit(_call, plan, function, arguments).result()
        except BrokenProcessPool:
            raise JobError("its process died, which a lack of memory can cause") from None


def _call(plan: Plan, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    if plan.threads:
        torch.set_num_threads(plan.threads)
    try:
        with tf32.like_convolutions(plan.device):
            return function(*arguments)
    except Exception as error:
        raise JobError(f"{type(error).__name__}: {first_line(error)}") from error
