"""Training from a config."""

from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmswin.backbones.base import SwinBackbone
from mmswin.runs import preflight
from mmswin.runs.config import blaming
from mmswin.runs.runner import build_runner, running
from mmswin.runs.whole_load import WholeLoadHook


class Trained(NamedTuple):
    checkpoint: Path | None  # the last one
    metrics: dict[str, Any]  # of the last validation


class _LastMetrics(Hook):
    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}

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
    """Train. ``resume`` is a checkpoint, or ``'auto'`` for the work folder's last one."""
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    resume_from = last_checkpoint(cfg.work_dir) if resume == "auto" else resume
    if resume_from:
        cfg.load_from = str(resume_from)
    # With nothing to resume, a load_from is still a starting point and not a run to continue.
    cfg.resume = bool(resume_from)
    if cfg.get("load_from"):
        preflight.require_checkpoint(cfg.load_from)
    splits = ["train", "val"] if cfg.get("val_dataloader") else ["train"]
    preflight.require_data(cfg, "train")
    preflight.require_batch_for_pooling(cfg)

    runner = build_runner(cfg, splits)
    with blaming(f"Cannot build the optimiser of {cfg.filename}"):
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    if resume_from:
        runner.register_hook(WholeLoadHook(cfg.load_from))
    elif resume:
        runner.logger.warning(f"{cfg.work_dir} has no checkpoint to resume; starting at step 0.")
    _skip_overwritten_pretraining(runner)
    last = _LastMetrics()
    runner.register_hook(last)
    with running(runner):
        runner.train()
    return Trained(last_checkpoint(cfg.work_dir), last.metrics)


def _skip_overwritten_pretraining(runner: Runner) -> None:
    """Do not fetch ImageNet weights that the checkpoint is certain to replace."""
    model = getattr(runner.model, "module", runner.model)
    backbone = getattr(model, "backbone", None)
    # Our backbones refuse a load that leaves them out, and a resumed model is checked whole.
    is_replaced = runner.cfg.resume or isinstance(backbone, SwinBackbone)
    if backbone is not None and runner.cfg.get("load_from") and is_replaced:
        backbone.init_cfg = None
