"""What a resumed run checks in its checkpoint, and takes from it, beyond what mmengine does."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from mmengine.hooks import EarlyStoppingHook, Hook

from mmswin.checkpoint.strict import OWN_CONFIG, StrictLoadHook
from mmswin.config.total_batch import step_batch, steps_per_update
from mmswin.errors import CheckpointError
from mmswin.runs.lengthening import replay_schedule
from mmswin.settings import Settings, differing_keys, flattened, read_settings
from mmswin.wording import counted

_INSTEAD = "To start a new run from its weights, pass --cfg-options load_from=FILE instead."
_SHOWN, _LONGEST_VALUE = 4, 40  # how many changed settings a warning names, and how fully


class ResumeHook(StrictLoadHook):
    """Stops a resumed run whose checkpoint is not of this model, optimiser and schedule."""

    before_train = StrictLoadHook.before_test

    def __init__(self, checkpoint: str, is_longer: bool = False) -> None:
        super().__init__(checkpoint)
        self._is_longer = is_longer

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if "message_hub" not in checkpoint:
            raise CheckpointError(f"{self._checkpoint} holds no run to resume. {_INSTEAD}")
        self._check_optimiser(runner, checkpoint)
        if self._is_longer:
            replay_schedule(runner, checkpoint)
            rate = runner.optim_wrapper.get_lr()["lr"][0]
            runner.logger.info(
                f"The run is now longer, and goes on at that run's rate: {rate:.3g}."
            )
        self._check_schedule(runner, checkpoint)
        self._warn_of_changes(runner, checkpoint)
        super().after_load_checkpoint(runner, checkpoint)

    def _check_optimiser(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if "optimizer" not in checkpoint:  # mmengine would go on, at a wrong learning rate
            raise CheckpointError(
                f"{self._checkpoint} cannot be resumed: it lacks the optimiser, as save_best's "
                f"files do, and those of save_optimizer=False. {_INSTEAD}"
            )
        saved, optimiser = checkpoint["optimizer"], runner.optim_wrapper
        if "param_groups" not in saved or not hasattr(optimiser, "optimizer"):
            return
        ours, theirs = optimiser.optimizer.param_groups, saved["param_groups"]
        if not _optimises_the_same(ours, saved):
            raise CheckpointError(
                f"{self._checkpoint} cannot be resumed with this config, which trains other "
                f"parameters. {OWN_CONFIG} {_INSTEAD}"
            )
        now, then = (group[0].get("initial_lr", group[0]["lr"]) for group in (ours, theirs))
        if now != then:
            runner.logger.warning(
                f"The run keeps its learning rate of {then:g}, not {now:g}. {_INSTEAD}"
            )

    def _check_schedule(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        """mmengine pairs schedulers by position, and starts those without a partner afresh."""
        now, then = len(runner.param_schedulers or ()), len(checkpoint.get("param_schedulers", ()))
        if now != then:
            raise CheckpointError(
                f"{self._checkpoint} cannot be resumed with this config, whose param_scheduler has "
                f"{now} parts: the file has {then}. {OWN_CONFIG} {_INSTEAD}"
            )

    def _warn_of_changes(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        then = read_settings((checkpoint.get("meta") or {}).get("cfg"))
        now = read_settings(runner.cfg.pretty_text)
        if then and self._is_longer:
            then |= {key: now.get(key) for key in ("param_scheduler", "train_cfg")}
        if not then or not (changes := list(_changes(_training(then), _training(now)))):
            return
        more = f", and {len(changes) - _SHOWN} more" if len(changes) > _SHOWN else ""
        runner.logger.warning(
            f"The run to resume had other settings: {', '.join(changes[:_SHOWN])}{more}. Its "
            "optimiser stays as it was saved, as do its learning rates unless the run is now "
            "longer. If you did not mean this, stop it and repeat the first run's options."
        )


class BatchRecordHook(Hook):
    """Saves the batch and checks it on resuming, since the saved step count depends on it."""

    _KEY = "total_batch"

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][self._KEY] = (step_batch(runner.cfg), steps_per_update(runner.cfg))

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if not runner._resume or self._KEY not in checkpoint.get("meta", {}):
            return
        (step, steps), cfg = checkpoint["meta"][self._KEY], runner.cfg
        if steps != steps_per_update(cfg):
            raise CheckpointError(
                f"The run to resume made an update every {counted(steps, 'step')} of "
                f"{counted(step, 'image')}, and this one would every {steps_per_update(cfg)}, "
                "which its schedule does not fit. Repeat its --accumulate and its total batch, or "
                "train from the config in its work folder."
            )
        if step != step_batch(cfg):
            runner.logger.warning(
                f"The run to resume had {counted(step, 'image')} a step, and now has "
                f"{step_batch(cfg)}. It keeps its learning rates, and its count of steps."
            )


class EarlyStopRecordHook(Hook):
    """mmengine's early stopping forgets its count, so that a resumed run would stop later."""

    _KEY = "early_stopping"

    def __init__(self, runner: Any) -> None:
        self._stoppers = [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]
        # They must count a validation before save_best saves the run again.
        for hook in self._stoppers:
            runner.hooks.remove(hook)
            runner.register_hook(hook, "LOW")

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if self._stoppers:
            counts = {
                hook.monitor: (float(hook.best_score), hook.wait_count) for hook in self._stoppers
            }
            checkpoint["meta"][self._KEY] = counts, runner.train_loop.stop_training

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume and self._KEY in checkpoint["meta"]:
            counts, has_stopped = checkpoint["meta"][self._KEY]
            for hook in self._stoppers:
                if hook.monitor in counts:
                    hook.best_score, hook.wait_count = counts[hook.monitor]
                    runner.train_loop.stop_training = has_stopped


def _optimises_the_same(groups: list[dict[str, Any]], saved: dict[str, Any]) -> bool:
    ours = [parameter for group in groups for parameter in group["params"]]
    theirs = [index for group in saved["param_groups"] for index in group["params"]]
    return len(ours) == len(theirs) and all(
        saved["state"].get(index, {}).get(moment, parameter).shape == parameter.shape
        for parameter, index in zip(ours, theirs, strict=True)
        for moment in ("exp_avg", "momentum_buffer")
    )


def _training(settings: Mapping[str, Any]) -> Settings:
    """The settings that shape the weights. The batch has a warning of its own."""
    chosen = {key: settings.get(key) for key in ("model", "optim_wrapper", "param_scheduler")}
    loop, loader = settings.get("train_cfg") or {}, settings.get("train_dataloader") or {}
    lengths = {key: loop.get(key) for key in ("max_iters", "max_epochs")}
    chosen |= {"train_cfg": lengths, "train_dataloader": {"dataset": loader.get("dataset")}}
    return flattened(chosen)


def _changes(then: Settings, now: Settings) -> Iterator[str]:
    """Each differing value, under its name for ``--cfg-options``."""
    for key in differing_keys(then, now):
        before, after = then.get(key), now.get(key)
        if key.endswith("ann_file") and PurePath(str(before)).name == PurePath(str(after)).name:
            continue  # a list that has moved with its work folder
        is_short = all(len(repr(value)) <= _LONGEST_VALUE for value in (before, after))
        yield f"{key}={before!r} (now {after!r})" if is_short else key
