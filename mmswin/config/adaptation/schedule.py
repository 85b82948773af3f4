"""Fitting the batch size, length, learning rate and warm-up to the real run."""

import math
from collections.abc import Collection
from typing import NamedTuple

from mmengine.config import Config
from mmengine.dist import get_world_size

from mmswin.config import parts, scaling, total_batch
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.config.adaptation.recipe import NAMES
from mmswin.data.findings import Findings
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import counted

_LONGEST_WARMUP = 0.1  # of a run
_MANY_EPOCHS = 500  # more than any recipe gives the set that it was made for
_FEW_EPOCHS = 10  # in fewer, whole epochs are too coarse to place a decay


class Recipe(NamedTuple):
    """What a config was written for, before any option changed it."""

    batch: int  # over all GPUs
    length: int | None  # in its own unit

    @classmethod
    def of(cls, cfg: Config) -> "Recipe":
        stated = (cfg.get("auto_scale_lr") or {}).get("base_batch_size")
        own = (cfg.get("train_dataloader") or {}).get("batch_size", 1)
        loop = cfg.get("train_cfg") or {}
        return cls(stated or own, loop.get("max_epochs") or loop.get("max_iters"))


class _Run(NamedTuple):
    length: float  # in the unit of the config's own loop
    stretch: float  # against the config's own
    steps: int
    per_epoch: int
    lost_epochs: bool  # whether its loop counted them, and now ends at a step


def fit_length(cfg: Config, images: int, options: AdaptOptions, findings: Findings) -> None:
    """``--steps`` or ``--epochs`` for the config's own data, at the config's own rate."""
    each_process = math.ceil(images / get_world_size())
    run = _set_length(cfg, Recipe.of(cfg).length, each_process, options, findings)
    if cfg.get("param_scheduler"):
        _fit_schedulers(cfg, run, 1, None)


def fit_schedule(
    cfg: Config,
    recipe: Recipe,
    images: int,
    options: AdaptOptions,
    overridden: Collection[str],
    findings: Findings,
) -> None:
    """``overridden`` are the keys of --cfg-options, whose values stay."""
    loader = cfg.train_dataloader
    wrappers = nested_dicts(loader.dataset)
    repeats = math.prod(each["times"] for each in wrappers if kind(each) == "RepeatDataset")
    each_process = math.ceil(images * repeats / get_world_size())
    loader.batch_size = options.batch_size or loader.get("batch_size", 1)
    if kind(loader.get("sampler") or {}) != "InfiniteSampler":
        loader.batch_size = min(loader.batch_size, each_process)
        is_last_alone = each_process % loader.batch_size == 1
        if is_last_alone and not loader.get("batch_sampler"):
            loader.drop_last = True  # batch norm may fail on it
    batch = total_batch.step_batch(cfg)
    run = _set_length(cfg, recipe.length, each_process, options, findings)

    optimiser = cfg.optim_wrapper.get("optimizer") or {}
    own_rate = optimiser.get("lr")
    report = [_scale_rate(cfg, recipe.batch, batch, options.lr, overridden)]
    if cfg.get("param_scheduler") and not any(k.startswith("param_scheduler") for k in overridden):
        if own_rate:
            scaling.scale_scheduled_rates(cfg, optimiser["lr"] / own_rate)
        warmup = _fit_schedulers(cfg, run, recipe.batch / batch, options.warmup)
        report.append(f"{counted(warmup, 'step') if warmup else 'no steps'} of warm-up (--warmup)")
    elif options.warmup is not None:
        raise ArgumentError("--warmup changes the config's own param_scheduler. Leave it out.")
    findings.decide("Learning rate", "; ".join(report))


def _set_length(
    cfg: Config, own: int | None, images: int, options: AdaptOptions, findings: Findings
) -> _Run:
    """``images`` are those of one process in an epoch."""
    loader, by_epoch = cfg.train_dataloader, "max_epochs" in cfg.train_cfg
    rounded = math.floor if loader.get("drop_last") else math.ceil
    per_epoch = max(1, rounded(images / loader.get("batch_size", 1)))
    if options.epochs:
        cfg.train_cfg.pop("max_steps", None)  # of an earlier --steps
    unit, per_unit = ("max_epochs", per_epoch) if by_epoch else ("max_iters", 1)
    steps = options.steps or (options.epochs or 0) * per_epoch or cfg.train_cfg[unit] * per_unit
    length = steps / per_unit
    stretch = length / (own or length)
    cfg.train_cfg[unit] = math.ceil(length)
    scaling.stretch_intervals(cfg, stretch, also_epochs=True)
    if by_epoch and options.steps:
        scaling.count_steps(cfg, steps, per_epoch)
    epochs = round(steps / per_epoch, 2)
    amount = f"{counted(steps, 'step')} of {counted(total_batch.step_batch(cfg), 'image')}"
    findings.decide(
        "Schedule",
        f"{amount}, or {epochs:,g} epoch{'s' * (epochs != 1)} (--batch-size, --epochs, --steps)",
    )
    if epochs >= _MANY_EPOCHS and not (options.steps or options.epochs):
        findings.decide(
            "Too long?",
            f"that length was chosen for a far larger set. Leave out CONFIG to fine-tune the light "
            f"{NAMES[parts.TASKS[cfg.default_scope]]} instead, or pass --epochs",
        )
    return _Run(length, stretch, steps, per_epoch, by_epoch and bool(options.steps))


def _scale_rate(
    cfg: Config, base: int, batch: int, asked: float | None, overridden: Collection[str]
) -> str:
    optimiser = cfg.optim_wrapper.get("optimizer") or {}
    batch *= total_batch.steps_per_update(cfg)
    cfg.auto_scale_lr = {"enable": False, "base_batch_size": batch}
    if "lr" not in optimiser and asked is None:
        return "the config's"
    before = optimiser.get("lr", 0.0)
    if asked or "optim_wrapper.optimizer.lr" in overridden:
        optimiser["lr"] = asked or before
        return f"{optimiser['lr']:g}, as given"
    if batch == base:
        return f"{before:g}, the config's (--lr)"
    optimiser["lr"] = float(f"{before * scaling.rate_factor(optimiser, batch, base):.3g}")
    rule = "in proportion" if scaling.scales_linearly(optimiser) else "by the square root"
    return f"{optimiser['lr']:g}, from {before:g} at {counted(base, 'image')} {rule} (--lr)"


def _fit_schedulers(cfg: Config, run: _Run, smaller_by: float, asked: int | None) -> int:
    """Stretch the schedulers, and return the warm-up's length in steps."""
    schedulers = scaling.schedulers(cfg)
    is_warmup = scaling.is_warmup(schedulers[0])
    warmup: Settings = (
        schedulers.pop(0) if is_warmup else {"type": "LinearLR", "start_factor": 1e-3, "end": 0}
    )
    handover = warmup["end"], warmup.get("by_epoch", True)
    # One counted in steps should see as many images as in the recipe.
    wanted = warmup["end"] * (run.per_epoch * run.stretch if handover[1] else smaller_by)
    steps = min(round(wanted), int(run.steps * _LONGEST_WARMUP)) if asked is None else asked
    if steps >= run.steps:
        raise ArgumentError(f"--warmup {steps} leaves nothing of a run of {run.steps:,} steps.")
    steps *= steps > 1  # after a single step, mmengine would keep the starting rate for good

    kept = []
    for each in schedulers:
        in_epochs, stretch = each.get("by_epoch", True), run.stretch
        follows_warmup = is_warmup and (each.get("begin"), in_epochs) == handover
        is_coarse = stretch < 1 and run.length < _FEW_EPOCHS
        if in_epochs and (is_coarse or run.lost_epochs) and "Plateau" not in kind(each):
            in_epochs, stretch = False, stretch * run.per_epoch
            each.pop("convert_to_iter_based", None)
            each["by_epoch"] = False
        whole = run.steps // run.per_epoch if in_epochs else run.steps
        begin = round(each.get("begin", 0) * stretch)
        if follows_warmup:
            begin = steps // run.per_epoch if in_epochs else steps
        if scaling.move_scheduler(each, begin, whole, stretch):
            kept.append(each)
    warmup.pop("convert_to_iter_based", None)
    warmup.update(by_epoch=False, end=steps)
    cfg.param_scheduler = [warmup] * bool(steps) + kept or None
    return steps
