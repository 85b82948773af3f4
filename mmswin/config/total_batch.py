"""A run whose batch, over all its processes, is not the one that its recipe was tuned for."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size

from mmswin.config import scaling
from mmswin.errors import ArgumentError
from mmswin.wording import counted

_RECIPE_BATCH = "auto_scale_lr.base_batch_size"


def step_batch(cfg: Config, each: int | None = None) -> int:
    """The images of one forward pass, over all processes. ``each`` replaces the config's."""
    return (each or (cfg.get("train_dataloader") or {}).get("batch_size", 1)) * get_world_size()


def steps_per_update(cfg: Config) -> int:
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
    stated, step = cfg.get("auto_scale_lr") or {}, step_batch(cfg)
    recipe, batch = stated.get("base_batch_size"), step * steps_per_update(cfg)
    if not recipe or batch == recipe or stated.get("enable"):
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
    scaling.stretch_moving_averages(cfg, recipe // step / steps_per_update(cfg))
    cfg.optim_wrapper.accumulative_counts = recipe // step
    cfg.auto_scale_lr.enable = False
    return recipe // step


def accumulate(cfg: Config) -> str:
    """Accumulate gradients up to the recipe's batch. Returns a line that says so."""
    before, step = steps_per_update(cfg), step_batch(cfg)
    steps = _set_accumulation(cfg, step)
    longer = _stretch_steps(cfg, steps / before)
    return f"an update of {counted(steps * step, 'image')} every {counted(steps, 'step')}{longer}"


def take_recipe_batch(cfg: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply an option that sets the recipe's batch, and return the other options."""
    if _RECIPE_BATCH in options:
        cfg.merge_from_dict({_RECIPE_BATCH: options[_RECIPE_BATCH]})
    return {key: value for key, value in options.items() if key != _RECIPE_BATCH}


def accumulate_for_data(cfg: Config, each: int | None, options: Mapping[str, Any]) -> None:
    """``accumulate`` before a config is adapted to data, which fits the schedule by itself."""
    take_recipe_batch(cfg, options)
    _set_accumulation(cfg, step_batch(cfg, each or options.get("train_dataloader.batch_size")))


def scale_rate(cfg: Config) -> str:
    """Fit the rate to this batch, and keep the number of images. Returns a line that says so."""
    recipe, batch = _recipe_batch(cfg, "--scale-lr"), step_batch(cfg) * steps_per_update(cfg)
    optimiser = cfg.optim_wrapper.optimizer
    if (before := optimiser.get("lr")) is None:
        raise ArgumentError("--scale-lr needs optim_wrapper.optimizer.lr in the config.")
    factor = scaling.rate_factor(optimiser, batch, recipe)
    optimiser.lr = before * factor
    scaling.scale_scheduled_rates(cfg, factor)
    cfg.auto_scale_lr.update(enable=False, base_batch_size=batch)
    scaling.stretch_moving_averages(cfg, recipe / batch)
    longer = _stretch_steps(cfg, recipe / batch)
    return f"a rate of {optimiser.lr:.3g} for {batch}, from {before:g} for {recipe} images{longer}"


def _stretch_steps(cfg: Config, factor: float) -> str:
    """Stretch what is counted in steps. An epoch has the same images at any batch."""
    if factor == 1:
        return ""
    schedulers = scaling.schedulers(cfg)
    for each in schedulers:
        if not each.get("by_epoch", True):
            scaling.stretch_scheduler(each, factor)
    scaling.stretch_intervals(cfg, factor, also_epochs=False)
    if "max_iters" in cfg.train_cfg:
        cfg.train_cfg.max_iters = scaling.stretched(cfg.train_cfg.max_iters, factor)
        return f"; {counted(cfg.train_cfg.max_iters, 'step')} in all"
    return f"; a warm-up of {factor:.3g} times the steps" if schedulers else ""
