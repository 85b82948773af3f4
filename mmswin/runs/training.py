"""Training from a config."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from mmswin.backbones import SwinTransformer
from mmswin.backbones.base import Backbone
from mmswin.checkpoint.foreign import ForeignWeightsHook
from mmswin.checkpoint.read import require_checkpoint
from mmswin.checkpoint.strict import unwrapped
from mmswin.config.adaptation.mismatch import TrainedInputsHook
from mmswin.errors import ArgumentError, as_config_error
from mmswin.runs import lengthening, preflight, work_folder
from mmswin.runs.config import save_config
from mmswin.runs.hooks.checkpoint import CheckpointHook
from mmswin.runs.hooks.curves import CurvesHook
from mmswin.runs.hooks.divergence import DivergenceHook
from mmswin.runs.hooks.resuming import EarlyStopRecordHook, ResumeHook
from mmswin.runs.hooks.signals import SignalHook
from mmswin.runs.hooks.training_images import TrainingImagesHook
from mmswin.runs.processes import distributed
from mmswin.runs.run_settings import assign, run_settings
from mmswin.runs.runner import build_runner, running
from mmswin.runs.work_folder import POINTER, Resumed, last_checkpoint, point_to


class Trained(NamedTuple):
    checkpoint: Path | None  # the last one
    metrics: dict[str, Any]  # of the last validation


class _Records(Hook):
    """Takes over the work folder once nothing can refuse the run, and keeps the last metrics."""

    def __init__(self, displaced: list[Path], resume_from: str | None) -> None:
        self._displaced, self._resume_from = displaced, resume_from
        self.metrics: dict[str, Any] = {}

    def before_train(self, runner: Any) -> None:
        if runner.rank != 0:
            return
        if self._displaced:  # or a later --resume could continue the wrong run
            Path(runner.work_dir, POINTER).unlink(missing_ok=True)
            for file in self._displaced:
                file.unlink(missing_ok=True)
        if self._resume_from and Path(self._resume_from).is_file():
            point_to(Path(self._resume_from).absolute(), runner.work_dir)
        save_config(runner.cfg)

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        self.metrics = dict(metrics or {})


def train(cfg: Config, *, resume: str | None = None, overwrite: bool = False) -> Trained:
    """Train. ``resume`` is a checkpoint, a work folder, or ``'auto'`` for the config's own.

    ``overwrite`` deletes the work folder's checkpoints that this run does not continue. SIGTERM and
    Ctrl-C save the run and raise ``signals.Interrupted``.
    """
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    resumed = work_folder.find_resumed(resume, cfg) if resume else None
    resume_from = resumed.checkpoint if resumed else None
    distributed.require_same_start(resume_from)
    work_folder.require_free(cfg, resume=resume, overwrite=overwrite)
    displaced = work_folder.displaced(cfg, resume)
    if cfg.get("load_from") and not resumed:
        _require_starting_point(cfg.load_from, displaced)
    preflight.require_data(cfg, "train")
    preflight.require_batch_for_pooling(cfg)

    is_longer = resumed is not None and lengthening.is_longer(cfg, resumed.settings)
    if resumed and is_longer:
        lengthening.lengthen(cfg, resumed.settings)

    with work_folder.locked(cfg.work_dir):
        runner = _build(cfg, resumed)
        if resume_from:
            # First, since its refusal is the more telling.
            runner.register_hook(TrainedInputsHook(cfg, resume_from), ResumeHook.priority)
            runner.register_hook(ResumeHook(resume_from, is_longer))
        elif resume:
            runner.logger.warning(
                f"{cfg.work_dir} has no checkpoint to resume; starting at step 0."
            )
        backbone = getattr(unwrapped(runner.model), "backbone", None)
        if isinstance(backbone, nn.Module) and not (resumed or isinstance(backbone, Backbone)):
            runner.register_hook(ForeignWeightsHook(), "HIGHEST")  # before the folder is taken over
        runner.register_hook(EarlyStopRecordHook(runner))
        runner.register_hook(TrainingImagesHook())
        records = _Records(displaced, resume_from)
        checkpoints = next((h for h in runner.hooks if isinstance(h, CheckpointHook)), None)
        for hook in (records, DivergenceHook(checkpoints, resume_from), CurvesHook(resume_from)):
            runner.register_hook(hook)
        signals = SignalHook(checkpoints) if checkpoints and checkpoints.is_enabled else None
        with signals.listening(runner) if signals else nullcontext(), running(runner):
            runner.train()
    return Trained(last_checkpoint(cfg.work_dir), records.metrics)


def _require_starting_point(load_from: str, displaced: list[Path]) -> None:
    require_checkpoint(load_from)
    if Path(load_from).expanduser().resolve() in [file.resolve() for file in displaced]:
        raise ArgumentError(
            f"load_from={load_from} is among the checkpoints that --overwrite would delete. Copy "
            "it elsewhere, or choose another --work-dir."
        )


def _build(cfg: Config, resumed: Resumed | None) -> Runner:
    changes = run_settings(cfg, resumed)
    as_given = {key: cfg[key] for key in changes if key in cfg}
    assign(cfg, changes, changes)
    try:
        runner = build_runner(cfg, ["train", "val"] if cfg.get("val_dataloader") else ["train"])
    finally:
        assign(cfg, changes, as_given)
    preflight.require_class_counts(runner)
    with as_config_error(f"Cannot build the optimiser of {cfg.filename}"):
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    _skip_overwritten_pretraining(runner)
    assign(runner.cfg, changes, as_given)  # so that the saved config starts the same run again
    return runner


def _skip_overwritten_pretraining(runner: Runner) -> None:
    """Do not fetch ImageNet weights that the checkpoint is certain to replace."""
    backbone = getattr(unwrapped(runner.model), "backbone", None)
    # Our backbones refuse a load that leaves them out, and a resumed model is checked whole.
    is_replaced = runner.cfg.resume or isinstance(backbone, SwinTransformer)
    if backbone is not None and runner.cfg.get("load_from") and is_replaced:
        backbone.init_cfg = None
