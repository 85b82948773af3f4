"""A run whose batch, over all its processes, is not the one that its recipe was tuned for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.hooks import Hook

from mmswin.errors import ArgumentError, CheckpointError
from mmswin.settings import kind
from mmswin.wording import counted

_STEP_COUNTS = ("begin", "end", "T_max", "milestones", "step_size", "periods", "total_steps")
_RATES = ("eta_min", "eta_max")  # schedulers' settings that are rates, not factors
_RECIPE_BATCH = "auto_scale_lr.base_batch_size"
_RECORD = "total_batch"


def step_batch(cfg: Config, each: int | None = None) -> int:
    """The images of one forward pass, over all processes. ``each`` replaces the config's."""
    return (each or (cfg.get("train_dataloader") or {}).get("batch_size", 1)) * get_world_size()


def _steps_per_update(cfg: Config) -> int:
    return (cfg.get("optim_wrapper") or {}).get("accumulative_counts", 1)


def _recipe_batch(cfg: Config, flag: str) -> int:
    if not (batch := (cfg.get("auto_scale_lr") or {}).get("base_batch_size")):
        raise ArgumentError(
            f"{flag} needs the recipe's batch, which {cfg.filename} does not state. Add "
            f"--cfg-options {_RECIPE_BATCH}=N."
        )
    if "optimizer" not in (cfg.get("optim_wrapper") or {}):
        raise ArgumentError(f"{flag} needs a config with one optim_wrapper.optimizer.")
    return batch


def mismatch(cfg: Config) -> str | None:
    """What to tell the user, unless the batch is the recipe's or mmengine scales the rate."""
    scaling, step = cfg.get("auto_scale_lr") or {}, step_batch(cfg)
    recipe, batch = scaling.get("base_batch_size"), step * _steps_per_update(cfg)
    if not recipe or batch == recipe or scaling.get("enable"):
        return None
    advice = "--scale-lr to fit the rate and schedule to this batch"
    if recipe % step == 0:
        advice = f"--accumulate to make an update of {counted(recipe // step, 'step')}, or {advice}"
    return (
        f"An update here has {counted(batch, 'image')}, but the recipe was tuned for {recipe}. "
        f"Pass {advice}."
    )


def _set_accumulation(cfg: Config, step: int) -> int:
    """Make an update of the recipe's batch from steps of ``step`` images. Returns how many."""
    recipe = _recipe_batch(cfg, "--accumulate")
    if recipe % step:
        raise ArgumentError(
            f"--accumulate cannot make the recipe's {counted(recipe, 'image')} from steps of "
            f"{step}. Change train_dataloader.batch_size or the number of processes, or use "
            "--scale-lr."
        )
    cfg.optim_wrapper.accumulative_counts = recipe // step
    cfg.auto_scale_lr.enable = False
    return recipe // step


def accumulate(cfg: Config) -> str:
    """The recipe's updates, each from several steps. Returns what was done."""
    before, step = _steps_per_update(cfg), step_batch(cfg)
    steps = _set_accumulation(cfg, step)
    longer = _stretch_steps(cfg, steps / before)
    return f"an update of {counted(steps * step, 'image')} every {counted(steps, 'step')}{longer}"


def take_recipe_batch(cfg: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the option that says what ``--data`` scales from, and return those that it obeys."""
    if _RECIPE_BATCH in options:
        cfg.merge_from_dict({_RECIPE_BATCH: options[_RECIPE_BATCH]})
    return {key: value for key, value in options.items() if key != _RECIPE_BATCH}


def accumulate_for_data(cfg: Config, each: int | None, options: Mapping[str, Any]) -> None:
    """Before ``--data``, which fits the schedule, and only then applies ``options``."""
    take_recipe_batch(cfg, options)
    _set_accumulation(cfg, step_batch(cfg, each or options.get("train_dataloader.batch_size")))


def scale_rate(cfg: Config) -> str:
    """The recipe's number of images, at a rate for this batch. Returns what was done."""
    recipe, batch = _recipe_batch(cfg, "--scale-lr"), step_batch(cfg) * _steps_per_update(cfg)
    optimiser = cfg.optim_wrapper.optimizer
    if (before := optimiser.get("lr")) is None:
        raise ArgumentError("--scale-lr needs optim_wrapper.optimizer.lr in the config.")
    # The linear rule is SGD's. Adam's steps are normalised, and follow the square root.
    factor = (batch / recipe) ** (1 if kind(optimiser) in ("SGD", "LARS") else 0.5)
    optimiser.lr = before * factor
    scale_scheduled_rates(cfg, factor)
    cfg.auto_scale_lr.update(enable=False, base_batch_size=batch)
    longer = _stretch_steps(cfg, recipe / batch)
    return f"a rate of {optimiser.lr:.3g} for {batch}, from {before:g} for {recipe} images{longer}"


def scale_scheduled_rates(cfg: Config, factor: float) -> None:
    for each in _schedulers(cfg):
        if kind(each).endswith("LR"):  # not a momentum's
            each.update(
                {key: np.multiply(each[key], factor).tolist() for key in _RATES if each.get(key)}
            )


def _schedulers(cfg: Config) -> list[dict[str, Any]]:
    given = cfg.get("param_scheduler") or []
    return [given] if isinstance(given, dict) else list(given)


def _stretch_steps(cfg: Config, factor: float) -> str:
    """Keep whatever is counted in steps at the same number of images. Epochs are that already."""
    if factor == 1:
        return ""

    def stretched(steps: Any) -> Any:
        if isinstance(steps, list | tuple):
            return [stretched(each) for each in steps]
        return steps and max(1, round(steps * factor))

    def stretch(settings: dict[str, Any], *keys: str) -> None:
        settings.update({key: stretched(settings[key]) for key in keys if key in settings})

    schedulers = _schedulers(cfg)
    for each in schedulers:
        if not each.get("by_epoch", True):
            stretch(each, *_STEP_COUNTS)
            if kind(each).startswith("Exponential"):
                each["gamma"] **= 1 / factor
            elif kind(each).startswith("Linear") and each.get("end") == each.get("begin", 0) + 1:
                each["start_factor"] = each.get("end_factor", 1.0)  # mmengine would stay there
    saving = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    if not saving.get("by_epoch", True) and saving.get("interval", 0) > 0:
        stretch(saving, "interval", "save_begin")
    if "max_iters" in cfg.train_cfg:
        stretch(cfg.train_cfg, "max_iters", "val_interval", "val_begin", "dynamic_intervals")
        return f"; {counted(cfg.train_cfg.max_iters, 'step')} in all"
    return f"; a warm-up of {factor:.3g} times the steps" if schedulers else ""


class BatchRecordHook(Hook):
    """A checkpoint counts in steps, which mean something else once the batch has changed."""

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][_RECORD] = (step_batch(runner.cfg), _steps_per_update(runner.cfg))

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if not runner._resume or _RECORD not in checkpoint.get("meta", {}):
            return
        (step, steps), cfg = checkpoint["meta"][_RECORD], runner.cfg
        if steps != _steps_per_update(cfg):
            raise CheckpointError(
                f"The run to resume made an update every {counted(steps, 'step')} of "
                f"{counted(step, 'image')}, and this one would every {_steps_per_update(cfg)}, "
                "which its schedule does not fit. Repeat its --accumulate and its total batch, or "
                "train from the config in its work folder."
            )
        if step != step_batch(cfg):
            runner.logger.warning(
                f"The run to resume had {counted(step, 'image')} a step, and now has "
                f"{step_batch(cfg)}. It keeps its learning rates, and its count of steps."
            )
