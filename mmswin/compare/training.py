"""Training each backbone in a folder of its own, once, and only under the same settings."""

import copy
import gc
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmswin.compare.report import write_file
from mmswin.errors import ArgumentError, RunError
from mmswin.files import make_folder
from mmswin.runs import evaluation, training
from mmswin.settings import Settings, differing_keys, flattened
from mmswin.wording import listed, shown

RECORD_FILE = "comparison.json"
_NO_EFFECT_ON_WEIGHTS = ("_workers", ".pin_memory", ".with_cp")


class Trainings:
    """The runs in a comparison's work folder. ``shared`` is the config before any swap."""

    def __init__(self, shared: Config, configs: Mapping[str, Config]) -> None:
        self._folder = Path(shared.work_dir)
        self._configs = configs
        self._shared = self._settings(shared)
        self._own = {name: self._settings(cfg) for name, cfg in configs.items()}

    def require_same_settings(self) -> None:
        """Refuse a folder in which anything, even another backbone, was trained differently."""
        for folder in sorted(self._folder.glob("*/")):
            record = _read(folder / RECORD_FILE) if folder.is_dir() else {}
            if not (record.get("metrics") or any(folder.glob("*.pth"))):
                continue
            if not record and folder.name in self._own:
                raise ArgumentError(
                    f"{folder} holds a run that `mmswin compare` did not start. Choose another "
                    "--work-dir."
                )
            if record:
                _require_same(folder, record["shared"], self._shared)
                _require_same(folder, record["own"], self._own.get(folder.name, record["own"]))

    def finished(self, name: str) -> dict[str, float] | None:
        """A run's final metrics, if it has them."""
        return _read(self._folder / name / RECORD_FILE).get("metrics")

    def train(self, name: str) -> dict[str, float]:
        folder = self._folder / name
        cfg = copy.deepcopy(self._configs[name])
        cfg.work_dir = str(folder)
        record = {"metrics": None, "shared": self._shared, "own": self._own[name]}
        make_folder(folder, "--work-dir")
        write_file(folder / RECORD_FILE, json.dumps(record, indent=1))
        try:
            resume = "auto" if any(folder.glob("*.pth")) else None
            trained = training.train(copy.deepcopy(cfg), resume=resume)
            metrics = _finite(trained.metrics)
            # A config's own loop does not repeat a last validation that was interrupted.
            if resume and not metrics:
                metrics = _finite(_validate(cfg, trained.checkpoint))
        finally:
            gc.collect()  # a runner refers to itself
            torch.cuda.empty_cache()
        if not metrics:
            raise RunError(
                "Validation gave no metric, as happens when a detector finds nothing. The log is "
                f"in {folder}."
            )
        write_file(folder / RECORD_FILE, json.dumps(record | {"metrics": metrics}, indent=1))
        return metrics

    def _settings(self, cfg: Config) -> Settings:
        """A config's settings without the work folder's path, so that the folder may move."""
        place = str(self._folder.absolute())
        return {
            key: value.removeprefix(place) if isinstance(value, str) else value
            for key, value in flattened(cfg.to_dict()).items()
            if key != "work_dir"
        }


def _require_same(folder: Path, then: Settings, now: Settings) -> None:
    changes = [
        f"{key} was {then.get(key, 'not set')} and is {now.get(key, 'not set')}"
        for key in differing_keys(then, now)
        if not key.endswith(_NO_EFFECT_ON_WEIGHTS)
    ]
    if changes:
        raise ArgumentError(
            f"{shown(folder)} was trained under other settings: {listed(changes, 3)}. A comparison "
            "never mixes them. Repeat the earlier command, or choose another --work-dir."
        )


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        record = json.loads(file.read_bytes())
        return {key: record[key] for key in ("metrics", "shared", "own")}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ArgumentError(
            f"Cannot read {file}, which says how that backbone was trained. Remove its folder to "
            "train it again, or choose another --work-dir."
        ) from error


def _validate(cfg: Config, checkpoint: Path | None) -> dict[str, Any]:
    if checkpoint is None:
        raise RunError("The run neither validated nor saved a checkpoint. Check its train_cfg.")
    cfg.update(test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator)
    cfg.test_cfg = cfg.get("test_cfg") or {"type": "TestLoop"}
    return evaluation.evaluate(cfg, str(checkpoint))


def _finite(metrics: Mapping[str, Any]) -> dict[str, float]:
    numbers = evaluation.as_numbers(metrics)
    return {name: value for name, value in numbers.items() if math.isfinite(value)}
