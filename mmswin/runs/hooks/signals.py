"""Saving a run before SIGTERM or Ctrl-C stops it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook

from mmswin.runs.hooks.checkpoint import CheckpointHook

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SAME_PRESS_SECONDS = 1  # a terminal and a launcher may both pass on one key press


class Interrupted(SystemExit):
    """A run that a signal stopped. The exit status is the shell's for that signal."""


class SignalHook(Hook):
    """Finishes the update under way, saves, and raises ``Interrupted`` on every rank.

    Validation is not waited for, so the run is saved before each one.
    """

    priority = "LOWEST"

    def __init__(self, checkpoints: CheckpointHook) -> None:
        self._checkpoints = checkpoints
        self._has_unsaved_work = False
        self._signal, self._signalled_at = 0, 0.0

    @contextmanager
    def listening(self, runner: Any) -> Iterator[None]:
        runner.register_hook(self)
        is_main_thread = threading.current_thread() is threading.main_thread()
        usual = {n: signal.signal(n, self._handle) for n in _SIGNALS} if is_main_thread else {}
        for loop in filter(None, (runner.train_loop, runner.val_loop)):
            loader = loop.dataloader
            loader.worker_init_fn = partial(_ignore_signals, loader.worker_init_fn)
        try:
            yield
        except Interrupted as stop:
            name = signal.Signals(int(stop.code or 0) - 128).name
            last = self._checkpoints.last_ckpt
            saved = f" The run is saved in {last}; continue with --resume." if last else ""
            runner.logger.info(f"Stopped by {name}.{saved}")
            if runner.rank != 0 and not self._has_unsaved_work:  # so the others were not told
                os.write(2, f"Rank {runner.rank} was stopped by {name}.\n".encode())
            raise
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def before_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        self._has_unsaved_work = True

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        if not getattr(runner.optim_wrapper, "should_update", lambda: True)():
            return
        agreed = torch.tensor([self._signal])
        dist.all_reduce(agreed, "max")
        if agreed:
            self._checkpoints.save_extra(runner, runner.iter + 1)
            dist.barrier()
            raise Interrupted(128 + int(agreed))

    def before_validation_in_training(self, runner: Any) -> None:
        self._checkpoints.save_extra(runner, runner.iter)
        dist.barrier()
        self._has_unsaved_work = False
        if self._signal:
            raise Interrupted(128 + self._signal)

    def _handle(self, number: int, frame: Any) -> None:
        is_late = self._signal and time.monotonic() - self._signalled_at > _SAME_PRESS_SECONDS
        if not self._has_unsaved_work or (is_late and number == signal.SIGINT):
            raise Interrupted(128 + number)
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
            if number == signal.SIGINT and dist.is_main_process():
                # Not print, which this handler may have interrupted.
                os.write(2, b"\nSaving after this step. Ctrl-C again stops without saving.\n")


def _ignore_signals(initialise: Callable[[int], None] | None, worker: int) -> None:
    """Terminals and job schedulers signal loader workers too, whose death would end the step."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_parent_asks, daemon=True).start()
    if initialise is not None:
        initialise(worker)


def _exit_when_parent_asks() -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)
