"""Showing how far a run has come: a bar on a terminal, an occasional line anywhere else."""

import logging
import statistics
import sys
import time
from itertools import pairwise
from typing import Any

from mmengine.hooks import Hook
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from mmswin.wording import counted

_SECONDS_BETWEEN_LINES = 15
_TIMED_STEPS = 5
_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


class Meter:
    """The progress of one task, between ``start`` and ``stop``."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._label, self._total, self._last_line = "", 0, 0.0

    def start(self, label: str, total: int) -> None:
        self.stop()
        self._label, self._total, self._last_line = label, total, time.monotonic()
        console = Console(stderr=True)
        if console.is_terminal:
            columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
            # Without a refreshing thread, which a forked loader worker could catch holding a lock.
            self._bar = Progress(
                label,
                *columns,
                "{task.description}",
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar.start()
            self._bar.add_task("", total=total)

    def update(self, done: int, note: str = "") -> None:
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done, description=note, refresh=True)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(f"{self._label} {done}/{self._total}  {note}".rstrip(), file=sys.stderr)

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


class _CurrentStdout:
    """Follows ``sys.stdout``, which the bar replaces so that text appears above it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stdout, name)


def estimate(step_ends: list[float], steps_left: int) -> str:
    """By the median step, since the first ones also fill caches."""
    step = statistics.median(later - earlier for earlier, later in pairwise(step_ends))
    left = step * steps_left
    unit = next((unit for unit, seconds in _UNITS.items() if left >= 2 * seconds), "second")
    amount = counted(max(1, round(left / _UNITS[unit])), unit)
    return f"Training will take about {amount} more, at {step:.2g} s a step, plus validation."


class ProgressHook(Hook):
    """Drives a ``Meter`` from a runner's loops."""

    priority = "LOWEST"

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._step_ends: list[float] = []

    def before_run(self, runner: Any) -> None:
        for handler in runner.logger.handlers:
            if type(handler) is logging.StreamHandler:
                handler.setStream(_CurrentStdout())

    def before_train(self, runner: Any) -> None:
        self._meter.start("Training", runner.max_iters)

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        losses = runner.message_hub.log_scalars.get("train/loss")
        self._meter.update(runner.iter + 1, f"loss {losses.mean(20):.3f}" if losses else "")
        if len(self._step_ends) < _TIMED_STEPS:
            self._step_ends.append(time.monotonic())
            if len(self._step_ends) == _TIMED_STEPS and runner.iter + 1 < runner.max_iters:
                runner.logger.info(estimate(self._step_ends, runner.max_iters - runner.iter - 1))

    def before_val(self, runner: Any) -> None:
        self._meter.start("Validating", len(runner.val_dataloader))

    def after_val(self, runner: Any) -> None:
        self.before_train(runner)

    def before_test(self, runner: Any) -> None:
        self._meter.start("Testing", len(runner.test_dataloader))

    def after_val_iter(self, runner: Any, batch_idx: int, *_: Any, **__: Any) -> None:
        self._meter.update(batch_idx + 1)

    after_test_iter = after_val_iter
