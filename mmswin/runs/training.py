"""Training from a config."""

from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmswin.backbones.base import SwinBackbone
from mmswin.errors import ArgumentError
from mmswin.runs import preflight
from mmswin.runs.adaptation.mismatch import TrainedInputsHook
from mmswin.runs.config import save_config
from mmswin.runs.curves import CurvesHook
from mmswin.runs.divergence import DivergenceHook
from mmswin.runs.runner import build_runner, running
from mmswin.runs.settings import blaming
from mmswin.runs.whole_load import ResumeHook, unwrapped


class Trained(NamedTuple):
    checkpoint: Path | None  # the last one
    metrics: dict[str, Any]  # of the last validation


class _Records(Hook):
    """Saves the config when training starts, and keeps the last metrics."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}

    def before_train(self, runner: Any) -> None:
        if runner.rank == 0:
            save_config(runner.cfg)

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        self.metrics = dict(metrics or {})


def last_checkpoint(work_dir: str | Path) -> Path | None:
    """The newest checkpoint of a work folder, even one that has been moved or copied."""
    record = Path(work_dir, "last_checkpoint")
    if not record.is_file():
        return None
    recorded = Path(record.read_text().strip())
    beside = record.with_name(recorded.name)
    return beside if beside.is_file() else recorded


def use_mixed_precision(cfg: Config) -> None:
    preflight.require_accelerator("--amp")
    cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")


def train(cfg: Config, *, resume: str | None = None) -> Trained:
    """Train. ``resume`` is a checkpoint, a work folder, or ``'auto'`` for the config's own."""
    as_given = {"load_from": cfg.get("load_from"), "resume": cfg.get("resume", False)}
    if resume is None and as_given["resume"]:
        resume = as_given["load_from"] or "auto"
    resume_from = _checkpoint_to_resume(resume, cfg.work_dir)
    # With nothing to resume, a load_from is still a starting point and not a run to continue.
    cfg.resume, cfg.load_from = bool(resume_from), resume_from or as_given["load_from"]
    if cfg.load_from:
        preflight.require_checkpoint(cfg.load_from)
    preflight.require_data(cfg, "train")
    preflight.require_batch_for_pooling(cfg)

    runner = build_runner(cfg, ["train", "val"] if cfg.get("val_dataloader") else ["train"])
    preflight.require_class_counts(runner)
    with blaming(f"Cannot build the optimiser of {cfg.filename}"):
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    if resume_from:
        runner.register_hook(ResumeHook(resume_from))
        runner.register_hook(TrainedInputsHook(cfg, resume_from))
    elif resume:
        runner.logger.warning(f"{cfg.work_dir} has no checkpoint to resume; starting at step 0.")
    elif last_checkpoint(cfg.work_dir):
        runner.logger.warning(
            f"{cfg.work_dir} holds an earlier run, whose checkpoints this one will replace. To "
            "keep them, stop now and pass --resume or another --work-dir."
        )
    _skip_overwritten_pretraining(runner)
    runner.cfg.merge_from_dict(as_given)  # so that the saved config starts the same run again
    records = _Records()
    runner.register_hook(records)
    runner.register_hook(DivergenceHook())
    runner.register_hook(CurvesHook(resume_from))
    with running(runner):
        runner.train()
    return Trained(last_checkpoint(cfg.work_dir), records.metrics)


def _checkpoint_to_resume(resume: str | None, work_dir: str) -> str | None:
    if resume is None or (resume != "auto" and not Path(resume).is_dir()):
        return resume
    found = last_checkpoint(work_dir if resume == "auto" else resume)
    if found is None and resume != "auto":
        raise ArgumentError(f"--resume {resume}: that folder has no last_checkpoint. Name a file.")
    return str(found) if found else None


def _skip_overwritten_pretraining(runner: Runner) -> None:
    """Do not fetch ImageNet weights that the checkpoint is certain to replace."""
    backbone = getattr(unwrapped(runner.model), "backbone", None)
    # Our backbones refuse a load that leaves them out, and a resumed model is checked whole.
    is_replaced = runner.cfg.resume or isinstance(backbone, SwinBackbone)
    if backbone is not None and runner.cfg.load_from and is_replaced:
        backbone.init_cfg = None
