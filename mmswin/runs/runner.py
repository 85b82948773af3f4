"""mmengine's runner, with a console that shows progress and mistakes instead of pages of set-up."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from mmswin.errors import ArgumentError, DataError
from mmswin.runs import preflight
from mmswin.runs.config import blaming
from mmswin.runs.progress import Meter, ProgressHook

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")
# How the long or needless messages begin. The log file keeps them.
_FILE_ONLY = (
    "\n" + "-" * 60 + "\nSystem environment",
    "Config:",
    "Hooks will be executed",
    "paramwise_options",
    "Distributed training is not used",
    "Exp name:",
    "The prefix is not set in metric class",
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
)


class _BriefRunner(Runner):
    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if type(handler) is logging.StreamHandler:
                handler.addFilter(lambda record: not record.getMessage().startswith(_FILE_ONLY))
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # mmengine reuses a visualiser by name, which would send the curves of a second run in this
        # process to the first run's folder.
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": uuid.uuid4().hex}
        return super().build_visualizer(visualizer)


def set_launcher(cfg: Config, launcher: str) -> None:
    if launcher not in LAUNCHERS:
        raise ArgumentError(f"--launcher must be one of {', '.join(LAUNCHERS)}; got {launcher!r}.")
    if launcher != "none":
        preflight.require_accelerator(f"--launcher {launcher}")
    cfg.launcher = launcher


def build_runner(cfg: Config, splits: list[str]) -> Runner:
    """A runner whose model and loops for ``splits`` are built, so that their faults show now."""
    for split in splits:
        preflight.require_data(cfg, split)
    preflight.make_folder(cfg.work_dir, "--work-dir")
    with blaming(f"Cannot build {cfg.filename}"):
        runner = RUNNERS.build(cfg) if "runner_type" in cfg else _BriefRunner.from_cfg(cfg)
    for split in splits:
        with blaming(f"Cannot prepare the {split} data and loop of {cfg.filename}"):
            preflight.require_samples(runner, split)
    return runner


@contextmanager
def running(runner: Runner) -> Iterator[None]:
    """Show the progress of the loops inside, and report a file that they cannot use by name."""
    meter = Meter()
    if runner.rank == 0:
        runner.register_hook(ProgressHook(meter))
    try:
        yield
    except (OSError, AssertionError) as error:
        if isinstance(error, AssertionError) and "failed to load image" not in str(error):
            raise
        # A loader worker's error arrives with its traceback in front.
        cause = (str(error).strip() or repr(error)).splitlines()[-1]
        raise DataError(f"The run stopped: {cause}. Put that right, and run it again.") from error
    finally:
        meter.stop()
