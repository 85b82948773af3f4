"""The rules by which a learning rate follows the batch, and a schedule the length of its run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.config import Config

from mmswin.settings import Settings, kind

# A scheduler's settings that count steps or epochs, and those that are learning rates.
_COUNTS = ("begin", "end", "T_max", "milestones", "step_size", "periods", "total_steps")
_RATES = ("eta_min", "eta_max")
_WARMUPS = ("LinearLR", "ConstantLR", "QuadraticWarmupLR")
_EMA_MOMENTUM = 0.0002  # mmengine's default


def schedulers(cfg: Config) -> list[Settings]:
    given = cfg.get("param_scheduler") or []
    return [given] if isinstance(given, dict) else list(given)


def is_warmup(settings: Settings) -> bool:
    is_rising = settings.get("start_factor", 0) <= settings.get("end_factor", 1)
    is_first = not settings.get("begin") and "end" in settings
    return kind(settings) in _WARMUPS and is_first and is_rising


def scales_linearly(optimiser: Mapping[str, Any]) -> bool:
    """The linear rule is SGD's. Adam's steps are normalised, and follow the square root."""
    return kind(optimiser) in ("SGD", "LARS")


def rate_factor(optimiser: Mapping[str, Any], batch: int, recipe_batch: int) -> float:
    """What a rate that was tuned for ``recipe_batch`` images is multiplied by for ``batch``."""
    return (batch / recipe_batch) ** (1 if scales_linearly(optimiser) else 0.5)


def scale_scheduled_rates(cfg: Config, factor: float) -> None:
    """Some schedulers state rates of their own, which must follow the optimiser's."""
    for each in schedulers(cfg):
        if kind(each).endswith("LR"):  # others schedule the momentum
            each.update(
                {key: np.multiply(each[key], factor).tolist() for key in _RATES if each.get(key)}
            )


def stretch_scheduler(settings: Settings, factor: float) -> None:
    """Make it draw the same curve over ``factor`` times as many steps or epochs."""
    if factor == 1:
        return
    _stretch(settings, factor, *_COUNTS)
    if kind(settings).startswith("Exponential"):
        settings["gamma"] **= 1 / factor
    is_one_step = settings.get("end") == settings.get("begin", 0) + 1
    if kind(settings).startswith("Linear") and is_one_step:  # mmengine would never leave the start
        settings["start_factor"] = settings.get("end_factor", 1.0)


def move_scheduler(settings: Settings, begin: int, whole: int, stretch: float) -> bool:
    """Stretch it to start at ``begin`` in a run of ``whole``. False if nothing is left of it."""
    span = settings.get("end", round(whole / stretch)) - settings.get("begin", 0)
    is_one_period = settings.get("T_max") == span
    stretch_scheduler(settings, stretch)
    if "begin" in settings:
        settings["begin"] = begin
    span = settings.get("end", whole) - begin
    if is_one_period:
        settings["T_max"] = span
    return span > (1 if "Poly" in kind(settings) else 0)  # a polynomial over 1 step divides by 0


def stretch_moving_averages(cfg: Config, factor: float) -> None:
    """Keep each average of the weights over as many images, in ``factor`` times the steps."""
    for hook in cfg.get("custom_hooks") or () if factor != 1 else ():
        if kind(hook) == "EMAHook" and "Stochastic" not in hook.get("ema_type", ""):
            hook["momentum"] = 1 - (1 - hook.get("momentum", _EMA_MOMENTUM)) ** (1 / factor)
            _stretch(hook, factor, "begin_iter", "gamma")


def stretch_intervals(cfg: Config, factor: float, *, also_epochs: bool) -> None:
    """Keep validations and checkpoints at the same share of a run ``factor`` times as long."""
    loop, saving = cfg.train_cfg, (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    for settings, in_epochs, interval, others in (
        (loop, "max_iters" not in loop, "val_interval", ("val_begin", "dynamic_intervals")),
        (saving, saving.get("by_epoch", True), "interval", ("save_begin",)),
    ):
        if also_epochs or not in_epochs:
            _stretch(settings, factor, *others)
            # "Every epoch" stays so, and an interval below 1 means "never".
            if settings.get(interval, 0) > (1 if in_epochs else 0):
                _stretch(settings, factor, interval)


def count_steps(cfg: Config, steps: int, per_epoch: int) -> None:
    """Make a loop that counts epochs stop after ``steps``. The caller moves its schedulers."""
    hooked = (hook.items() for hook in cfg.get("custom_hooks") or ())
    if any("epoch" in key and value is not False for items in hooked for key, value in items):
        # Such a hook needs the epochs, so the last is cut short.
        cfg.train_cfg.pop("by_epoch", None)
        cfg.train_cfg.update(type="mmswin.EpochLoop", max_steps=steps)
        return
    usual = {"checkpoint": {"type": "CheckpointHook", "interval": 1}}  # mmengine's
    cfg.default_hooks = {**usual, **(cfg.get("default_hooks") or {})}
    loop, hooks = cfg.train_cfg, cfg.default_hooks
    for key in ("max_epochs", "by_epoch"):
        loop.pop(key, None)
    loop.update(
        type="IterBasedTrainLoop", max_iters=steps, val_interval=loop.get("val_interval", 1)
    )
    _stretch(loop, per_epoch, "val_interval", "dynamic_intervals")
    if "val_begin" in loop:
        loop["val_begin"] = min(loop["val_begin"] * per_epoch, steps)
    if (saving := hooks.checkpoint) and saving.get("by_epoch", True):
        saving["by_epoch"] = False
        _stretch(
            saving, per_epoch if saving.get("interval", -1) > 0 else 1, "interval", "save_begin"
        )
    if hooks.get("logger"):
        hooks["logger"]["log_metric_by_epoch"] = False
    cfg.log_processor = {**(cfg.get("log_processor") or {}), "by_epoch": False}
    if kind(sampler := cfg.train_dataloader.get("sampler") or {}) == "DefaultSampler":
        sampler["type"] = "InfiniteSampler"
        sampler.pop("round_up", None)


def stretched(count: Any, factor: float) -> Any:
    """A count, or a list of counts, times ``factor``. Only 0 gives 0."""
    if isinstance(count, list | tuple):
        return type(count)(stretched(each, factor) for each in count)
    return count and max(1, round(count * factor))


def _stretch(settings: Settings, factor: float, *keys: str) -> None:
    settings.update({key: stretched(settings[key], factor) for key in keys if key in settings})
