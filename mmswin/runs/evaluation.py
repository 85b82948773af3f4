"""Evaluating a model on its config's test split, or on the user's data."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook

from mmswin.checkpoint.read import require_checkpoint
from mmswin.checkpoint.strict import StrictLoadHook, unwrapped
from mmswin.config import described, parts, readers
from mmswin.config.adaptation import for_testing, mismatch, turns, views
from mmswin.data.options import ReadOptions
from mmswin.data.training_images import MOST_FILES
from mmswin.errors import ArgumentError
from mmswin.runs.hooks.training_images import image_files
from mmswin.runs.optim.precision import HalfPrecisionTestHook
from mmswin.runs.processes import distributed
from mmswin.runs.runner import build_runner, running
from mmswin.runs.trained import TrainedModel
from mmswin.wording import counted, warn


def evaluate(cfg: Config, checkpoint: str, hooks: Sequence[Hook] = ()) -> dict[str, Any]:
    """The metrics of ``checkpoint``, which must fill the whole model, under ``cfg`` as it is."""
    require_checkpoint(checkpoint)
    cfg.load_from = checkpoint
    return _run(cfg, [StrictLoadHook(checkpoint), *hooks])


def evaluate_trained(
    model: TrainedModel,
    data: Path | None,
    reading: ReadOptions,
    *,
    split: str | None,
    skip_bad: bool,
    work_dir: Path | None,
    value_range: tuple[float, float] | None,
    slide: bool,
    tta: bool | str | None,
    amp: str | None,
    launcher: str,
    device: torch.device | None,
    watchers: Sequence[Hook] = (),
) -> dict[str, float]:
    """``Model.test``, which explains the arguments."""
    cfg = copy.deepcopy(model.cfg)
    described.require_part(cfg, "evaluator", "its metric")
    cfg.load_from = None
    cfg.work_dir = str(work_dir or _work_dir(cfg, data))
    distributed.join(cfg, launcher)
    hooks: list[Hook] = [_WeightsHook(model.module, device), *watchers]
    hooks += [HalfPrecisionTestHook(amp)] if amp else []
    if data:
        model.require_classes()
        given = model.classes, model.run, data, reading, split, model.options, skip_bad
        adapt = partial(for_testing.adapt, cfg, *given)
        distributed.change_once(cfg, lambda: adapt().report())
    else:
        _require_test_data(cfg)
        if model.config_reader:
            readers.set_reader(cfg, model.config_reader)
        hooks.append(_TestDataHook(model))
    if value_range:
        _set_value_range(cfg, value_range)
    if slide:
        use_sliding_windows(cfg)
    if tta in turns.TTA_MODES:
        use_turns(cfg, tta)
    elif tta:
        use_test_time_augmentation(cfg)
    metrics = _run(cfg, hooks)
    distributed.leave_at_exit()
    return as_numbers(metrics)


def as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """An evaluator's results, without the timings that mmengine adds."""
    return {
        name: float(value)
        for name, value in metrics.items()
        if isinstance(value, Real) and name not in ("time", "data_time")
    }


def use_sliding_windows(cfg: Config) -> None:
    test_cfg = cfg.model.get("test_cfg") or {}
    if "crop_size" not in test_cfg or "stride" not in test_cfg:
        raise ArgumentError(
            "--slide needs a segmentor whose config sets model.test_cfg.crop_size and "
            f"model.test_cfg.stride, and {cfg.filename} does not."
        )
    test_cfg["mode"] = "slide"


def use_test_time_augmentation(cfg: Config) -> None:
    views.complete(cfg)
    parts.innermost_dataset(cfg.test_dataloader)["pipeline"] = cfg.tta_pipeline
    _wrap_model(cfg, cfg.tta_model)


def use_turns(cfg: Config, mode: object) -> None:
    turns.add_views(cfg)
    _wrap_model(cfg, turns.averager(cfg, mode))


def _wrap_model(cfg: Config, wrapper: Mapping[str, Any]) -> None:
    if cfg.model.get("data_preprocessor"):  # the wrapper would replace it by the one beside it
        cfg.pop("data_preprocessor", None)
    cfg.model = {**wrapper, "module": cfg.model}


def _set_value_range(cfg: Config, ends: tuple[float, float]) -> None:
    if (reader := readers.own_form(parts.test_pipeline(cfg)[0])) is None:
        raise ArgumentError("This model has a reader of its own, which takes no --value-range.")
    readers.set_reader(cfg, {**reader, "value_range": ends})


def _work_dir(cfg: Config, data: Path | None) -> Path:
    usual = Path(cfg.get("work_dir") or "work_dirs/test")
    return Path("work_dirs", f"{usual.name}_{data.expanduser().resolve().name}") if data else usual


def _require_test_data(cfg: Config) -> None:
    remedy = "Name the images to test on with --data DIR."
    described.require_part(cfg, "data", "its test data", remedy)
    if parts.test_dataset(cfg).get("type") == described.NO_DATA:
        raise ArgumentError(f"{cfg.filename} comes with no test data. {remedy}")


def _run(cfg: Config, hooks: Sequence[Hook]) -> dict[str, Any]:
    cfg.resume = False
    runner = build_runner(cfg, ["test"])
    for hook in hooks:
        runner.register_hook(hook)
    with running(runner):
        return runner.test()


class _WeightsHook(Hook):
    """The weights come from the loaded model, since its file may have changed or gone."""

    priority = "HIGHEST"  # before a moving average copies the model

    def __init__(self, module: torch.nn.Module, device: torch.device | None) -> None:
        self._module, self._device = module, device

    def before_run(self, runner: Any) -> None:
        unwrapped(runner.model).load_state_dict(self._module.state_dict())
        if self._device and not runner.distributed:
            runner.model.to(self._device)
            unwrapped(runner.model).to(self._device)  # which tells its preprocessor


class _TestDataHook(Hook):
    """Checks a config's own test data against what the model learned."""

    def __init__(self, model: TrainedModel) -> None:
        self._model = model

    def before_test(self, runner: Any) -> None:
        model, dataset = self._model, runner.test_dataloader.dataset
        scored = getattr(dataset, "metainfo", {})
        mismatch.require_trained_classes(model.checkpoint.name, model.metainfo, scored)
        if runner.rank == 0 and model.run.images.digests:
            files = image_files(dataset, MOST_FILES)
            if trained_on := model.run.images.among(files, decode=False):
                warn(
                    f"The model was trained on {len(trained_on):,} of the config's "
                    f"{counted(len(files), 'test image')}. --data DIR leaves such images out."
                )
