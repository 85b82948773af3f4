"""Evaluating a checkpoint on a config's test split."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook

from mmswin.checkpoint.read import require_checkpoint
from mmswin.checkpoint.strict import StrictLoadHook
from mmswin.config import parts
from mmswin.config.adaptation import views
from mmswin.errors import ArgumentError, as_config_error
from mmswin.runs.runner import build_runner, running


def use_sliding_windows(cfg: Config) -> None:
    test_cfg = cfg.model.get("test_cfg") or {}
    if "crop_size" not in test_cfg or "stride" not in test_cfg:
        raise ArgumentError(
            "--slide needs a segmentor whose config sets model.test_cfg.crop_size and "
            f"model.test_cfg.stride, and {cfg.filename} does not."
        )
    test_cfg["mode"] = "slide"


def use_test_time_augmentation(cfg: Config) -> None:
    if cfg.get("test_dataloader"):
        with as_config_error(f"Cannot make views for --tta from {cfg.filename}"):
            views.complete(cfg)
    if not cfg.get("tta_model") or not cfg.get("tta_pipeline"):
        raise ArgumentError(
            f"--tta needs tta_model and tta_pipeline, and {cfg.filename} lacks them. "
            "The UperNet configs have both, and a detector or classifier needs neither."
        )
    parts.innermost_dataset(cfg.test_dataloader)["pipeline"] = cfg.tta_pipeline
    if cfg.model.get("data_preprocessor"):  # the wrapper would replace it by the one beside it
        cfg.pop("data_preprocessor", None)
    cfg.model = {**cfg.tta_model, "module": cfg.model}


def evaluate(cfg: Config, checkpoint: str, hooks: Sequence[Hook] = ()) -> dict[str, Any]:
    """The metrics of ``checkpoint``, which must fill the whole model."""
    require_checkpoint(checkpoint)
    cfg.load_from, cfg.resume = checkpoint, False
    runner = build_runner(cfg, ["test"])
    for hook in (StrictLoadHook(checkpoint), *hooks):
        runner.register_hook(hook)
    with running(runner):
        return runner.test()
