"""A resumed run that is made longer takes the rates that a run of that length would have.

Its saved schedule would go on from its end, at a rate near zero.
"""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.runner import EpochBasedTrainLoop

from mmswin.config import scaling
from mmswin.wording import warn


def is_longer(cfg: Config, before: Mapping[str, Any]) -> bool:
    """``before`` is the config of the run to resume. A rate that follows a metric needs no end."""
    now, then = cfg.get("train_cfg") or {}, before.get("train_cfg") or {}
    grows = any(now.get(key, 0) > then[key] for key in ("max_iters", "max_epochs") if then.get(key))
    follows_metric = any("Plateau" in str(each.get("type")) for each in scaling.schedulers(cfg))
    return grows and not follows_metric and "optimizer" in (cfg.get("optim_wrapper") or {})


def lengthen(cfg: Config, before: Mapping[str, Any]) -> None:
    """The run keeps its own base rate, as any resumed run does."""
    optimiser = cfg.optim_wrapper.optimizer
    now, then = (
        optimiser.get("lr"),
        (before.get("optim_wrapper") or {}).get("optimizer", {}).get("lr"),
    )
    if now and then and now != then:
        warn(f"The run keeps its learning rate of {then:g}, not {now:g}.")
        optimiser["lr"] = then
        scaling.scale_scheduled_rates(cfg, then / now)
    _reach_the_end(cfg)


def _reach_the_end(cfg: Config) -> None:
    """Stretch the schedulers after the warm-up, if they all end before the run does."""
    by_epoch = "max_epochs" in cfg.train_cfg
    length = cfg.train_cfg["max_epochs" if by_epoch else "max_iters"]
    decays = [
        each
        for each in scaling.schedulers(cfg)
        if each.get("by_epoch", True) == by_epoch and not scaling.is_warmup(each)
    ]
    end = max((each.get("end", length) for each in decays), default=length)
    start = min((each.get("begin", 0) for each in decays), default=0)
    for each in decays if end < length else ():
        begin = each.get("begin", 0)
        begin = start if begin == start else round(begin * length / end)
        scaling.move_scheduler(each, begin, length, length / end)


def replay_schedule(runner: Any, checkpoint: dict[str, Any]) -> None:
    """Step the new schedulers to where the checkpoint stands, and put their state into it."""
    schedulers, meta = runner.param_schedulers or [], checkpoint["meta"]
    has_epochs = isinstance(runner.train_loop, EpochBasedTrainLoop)
    per_epoch = len(runner.train_dataloader) if has_epochs else meta["iter"] + 1
    for step in range(1, meta["iter"] + 1):
        ends_epoch = step % per_epoch == 0 and step // per_epoch <= meta["epoch"]
        for scheduler in sorted(schedulers, key=lambda each: each.by_epoch):
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()
    checkpoint["param_schedulers"] = [each.state_dict() for each in schedulers]
    replayed = copy.deepcopy(runner.optim_wrapper.state_dict())
    for key in replayed.keys() & {"param_groups", "base_param_settings"}:
        checkpoint["optimizer"][key] = replayed[key]
