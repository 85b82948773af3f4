"""From a recipe and ``train``'s flags to a finished run."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.registry import DATASETS, DefaultScope

from mmswin import launchers
from mmswin.config import total_batch
from mmswin.config.adaptation import for_training, recipe, schedule, tuning
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.config.text import ReadableConfig, saved_path
from mmswin.data.findings import TOPIC_WIDTH, Findings
from mmswin.data.options import ReadOptions
from mmswin.data.reading import read_dataset
from mmswin.errors import ArgumentError, as_config_error
from mmswin.runs import preflight, training, weights, work_folder
from mmswin.runs.config import load_config, save_config
from mmswin.runs.optim.precision import use_mixed_precision
from mmswin.runs.processes import distributed
from mmswin.wording import say, warn


@dataclass(frozen=True)
class Fitting:
    """The flags of ``train`` and ``compare`` that fit a recipe to the data, batch and precision."""

    data: Path | None
    reading: ReadOptions
    adapting: AdaptOptions
    skip_bad: bool
    accumulate: bool
    scale_lr: bool
    amp: str | None

    def __post_init__(self) -> None:
        if self.accumulate and self.scale_lr:
            raise ArgumentError("Give --accumulate or --scale-lr, not both.")

    def apply(
        self, cfg: ReadableConfig, changes: Mapping[str, Any], warn_of_batch: bool = True
    ) -> None:
        """With data, ``changes`` are the ``--cfg-options`` that have yet to be applied."""
        if self.data:  # which scales the rate by itself
            if self.accumulate:
                total_batch.accumulate_for_data(cfg, self.adapting.batch_size, changes)
        elif self.accumulate or self.scale_lr:
            done = total_batch.accumulate(cfg) if self.accumulate else total_batch.scale_rate(cfg)
            say(f"{'Batch:':<{TOPIC_WIDTH}}{done}")
        elif warn_of_batch and (advice := total_batch.mismatch(cfg)):
            warn(advice)
        if self.data or self.adapting != AdaptOptions():
            distributed.change_once(cfg, lambda: self._adapt(cfg, changes).report())
        use_mixed_precision(cfg.get("optim_wrapper") or {}, self.amp)

    def _adapt(self, cfg: ReadableConfig, changes: Mapping[str, Any]) -> Findings:
        options = self.adapting
        whole = weights.start_from(cfg, options.weights, changes) if options.weights else None
        if self.data:
            given = self.data, self.reading, options, changes, self.skip_bad
            findings = for_training.adapt(cfg, *given)
        else:
            findings = Findings()
            with as_config_error(f"Cannot adapt {cfg.filename}"):
                tuning.apply(cfg, options, findings)
                if options.steps or options.epochs:
                    schedule.fit_length(cfg, _count_images(cfg), options, findings)
        if whole:
            weights.match_heads(cfg, whole)
        findings.decide("Weights", f"{weights.describe(cfg, whole)} (--weights)")
        return findings


def _count_images(cfg: ReadableConfig) -> int:
    preflight.require_data(cfg, "train")
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmengine"):
        return len(DATASETS.build(copy.deepcopy(cfg.train_dataloader.dataset)))


def recipe_for(data: Path | None, reading: ReadOptions) -> str:
    """The fine-tuning recipe for what the data's labels teach."""
    if data is None:
        raise ArgumentError("Name your data with --data DIR, or a config from `mmswin list`.")
    return recipe.NAMES[read_dataset(data, reading, split=False).task]


def plan_and_train(
    config: str | Path | None,
    data: Path | None,
    reading: ReadOptions,
    adapting: AdaptOptions,
    *,
    work_dir: Path | None,
    resume: str | None,
    overwrite: bool,
    cfg_options: Mapping[str, Any],
    amp: str | None,
    accumulate: bool,
    scale_lr: bool,
    fsdp: bool,
    launcher: str,
    dry_run: bool,
    skip_bad: bool,
) -> ReadableConfig | None:
    """``mmswin.train``. Returns the config that was trained, in the main process alone."""
    fitting = Fitting(data, reading, adapting, skip_bad, accumulate, scale_lr, amp)
    changes = dict(cfg_options)
    if config is None:
        config = recipe_for(data, reading)
        if launchers.rank() == 0:
            say(f"{'Recipe:':<{TOPIC_WIDTH}}{config}")
    cfg = load_config(config, None if data else changes, work_dir, data)
    distributed.join(cfg, launcher)
    work_folder.require_free(cfg, resume=resume or cfg.get("resume"), overwrite=overwrite)
    fitting.apply(cfg, changes)
    if adapting.weights and cfg.get("resume"):  # which would take them for the run to continue
        cfg.resume, resume = False, resume or "auto"
    distributed.use_sharding(cfg, fsdp)
    if data or dry_run:
        say(f"{'Config:':<{TOPIC_WIDTH}}{saved_path(cfg)}")
    if not dry_run:
        training.train(cfg, resume=resume, overwrite=overwrite)
    elif is_main_process():
        save_config(cfg)
    distributed.leave_at_exit()
    return cfg if is_main_process() and not dry_run else None
