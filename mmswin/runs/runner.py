"""mmengine's runner, with a console that shows progress and mistakes instead of pages of set-up."""

import copy
import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import nn

from mmswin.checkpoint.strict import unwrapped
from mmswin.config import readers
from mmswin.errors import MMSwinError, RunError, as_config_error, is_full_disk, require_space
from mmswin.files import make_folder
from mmswin.ops import tf32
from mmswin.runs import preflight
from mmswin.runs.hooks.acceleration import accelerate_as_configured
from mmswin.runs.hooks.resuming import BatchRecordHook
from mmswin.runs.processes import distributed
from mmswin.runs.processes.sharding import ShardedModel
from mmswin.runs.progress import Meter, ProgressHook
from mmswin.settings import Settings, nested_dicts

_RUN_NUMBERS = itertools.count(1)
_TRACE = "The run failed here:"
# How the long or needless messages begin. The log file keeps them.
_FILE_ONLY = (
    _TRACE,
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


class _QuietRunner(Runner):
    """mmengine keeps a run's scope, logs and visualiser by name for the life of the process. The
    names here are unique, so that a second run does not write into the first one's."""

    def __init__(self, *args: Any, experiment_name: str | None = None, **kwargs: Any) -> None:
        unique = f"{Path(kwargs['cfg'].filename or 'run').stem}_{next(_RUN_NUMBERS)}"
        self._metrics = itertools.count()
        super().__init__(*args, experiment_name=experiment_name or unique, **kwargs)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if type(handler) is logging.StreamHandler:
                handler.addFilter(lambda record: not record.getMessage().startswith(_FILE_ONLY))
            else:
                handler.handleError = partial(_unless_disk_is_full, handler.handleError)
        return logger

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and distributed.needs_own_wrapper(self.cfg):
            return distributed.wrap(self.cfg, model)
        return super().wrap_model(model_wrapper_cfg, model)

    def build_evaluator(self, evaluator: Any) -> Any:
        built = super().build_evaluator(evaluator)
        for metric in built.metrics if self.world_size > 1 else ():
            # By default the ranks meet in ./.dist_test, which nodes need not share, and it stays.
            if metric.collect_device == "cpu" and getattr(metric, "collect_dir", "") is None:
                if distributed.is_shared(self.log_dir):
                    metric.collect_dir = str(Path(self.log_dir, f"results_{next(self._metrics)}"))
                else:  # through the process group, whatever the device, which takes more memory
                    metric.collect_device = "gpu"
        return built

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Every rank calls it, and the main one writes."""
        if not isinstance(self.model, ShardedModel):
            super().save_checkpoint(*args, **kwargs)
            return
        state = self.optim_wrapper.optimizer.state if kwargs.get("save_optimizer", True) else {}
        with self.model.gathered(state):
            super().save_checkpoint(*args, **kwargs)

    def resume(self, *args: Any, map_location: Any = "cpu", **kwargs: Any) -> None:
        """Adam leaves its step counters where they are loaded, and reads each at every step."""
        super().resume(*args, map_location=map_location, **kwargs)

    def dump_config(self) -> None:
        """Left to training, once it starts: a test or a refused run must not replace its config."""

    def build_visualizer(self, visualizer: Any = None) -> Any:
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": f"{self.experiment_name}_{next(_RUN_NUMBERS)}"}
        return super().build_visualizer(visualizer)


def _unless_disk_is_full(report: Callable[[Any], None], record: logging.LogRecord) -> None:
    """logging would print two tracebacks for each lost line. The next other write says why."""
    if not is_full_disk(sys.exc_info()[1]):
        report(record)


def build_runner(cfg: Config, splits: list[str]) -> Runner:
    """A runner whose model and loops for ``splits`` are built, so that their faults show now."""
    for split in splits:
        preflight.require_data(cfg, split)
    preflight.require_composing_constructor(cfg)
    make_folder(cfg.work_dir, "--work-dir")
    with as_config_error(f"Cannot build {cfg.filename}"):
        runner = _runner_without_gaps(cfg)
    preflight.require_widths(cfg, unwrapped(runner.model))
    accelerate_as_configured(runner.model, cfg)
    for split in splits:
        with as_config_error(f"Cannot prepare the {split} data and loop of {cfg.filename}"):
            preflight.require_samples(runner, split)
        if split != "train" and cfg.get("default_scope") == "mmdet":
            _score_outside_gaps(getattr(runner, f"{split}_loop"), cfg[f"{split}_dataloader"])
    if "train" in splits:
        runner.register_hook(BatchRecordHook())
        runner.register_hook(distributed.SameStatisticsHook())
    return runner


def _runner_without_gaps(cfg: Config) -> Runner:
    """The config that it saves keeps the stock steps, so that the toolboxes alone can open it."""
    readers.ignore_gaps(changed := copy.deepcopy(cfg))
    runner = RUNNERS.build(changed) if "runner_type" in cfg else _QuietRunner.from_cfg(changed)
    runner.cfg = copy.deepcopy(cfg)
    return runner


def _score_outside_gaps(loop: Any, loader: Settings) -> None:
    from mmswin.runs.gaps import VisibleEvaluator  # which imports mmdet

    steps = (each for each in nested_dicts(loader) if each.get("type") == readers.OURS)
    loop.evaluator = VisibleEvaluator(loop.evaluator, next(steps, {}).get("bands"))


@contextmanager
def running(runner: Runner) -> Iterator[None]:
    """Show the progress of the loops inside. A failure becomes a message, with its trace logged."""
    # True of every run that accumulates gradients, or whose loss scale skips the first update.
    warnings.filterwarnings("ignore", r"Detected call of `scheduler.step\(\)` before")
    meter = Meter()
    if runner.rank == 0:
        runner.register_hook(ProgressHook(meter))
    try:
        with tf32.like_convolutions(get_device()) as is_changed:
            if is_changed:
                runner.logger.info(tf32.NOTICE)
            yield
    except MMSwinError:
        raise
    except Exception as error:
        require_space(error)
        if message := distributed.explain(error, runner.model):
            raise RunError(message) from error
        runner.logger.error(f"{_TRACE}\n{traceback.format_exc()}")
        if runner.rank != 0:  # which has no log file
            with suppress(OSError):
                Path(runner.log_dir, f"rank{runner.rank}.log").write_text(traceback.format_exc())
        # A loader worker's error arrives with its traceback in front.
        cause = traceback.format_exception_only(error)[-1].strip()
        cause = cause.splitlines()[-1] if "DataLoader worker" in cause else cause
        raise RunError(
            f"The run stopped: {cause}\nCheck the config and the data. The log in {runner.log_dir} "
            "has the traceback."
        ) from error
    finally:
        meter.stop()
