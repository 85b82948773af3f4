"""Training each backbone and seed in its own folder, once, and only under the same settings."""

import copy
import gc
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmswin.compare.report import Run
from mmswin.errors import ArgumentError, RunError
from mmswin.files import make_folder, write_file
from mmswin.runs import evaluation, training
from mmswin.settings import Settings, differing_keys, flattened
from mmswin.wording import listed, shown

RECORD_FILE = "comparison.json"
_SEED = "randomness.seed"
_NO_EFFECT_ON_WEIGHTS = ("_workers", ".pin_memory", ".with_cp")


class Trainings:
    """The runs in a comparison's work folder. ``shared`` is the config before any swap.

    A backbone's first run is in a folder of its name, and later ones in ``NAME_seedN``.
    """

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
            name = _backbone_in(folder)
            if not record and name in self._own:
                raise ArgumentError(
                    f"{folder} holds a run that `mmswin compare` did not start. Choose another "
                    "--work-dir."
                )
            if record:
                _require_same(folder, record["shared"], self._shared)
                _require_same(folder, record["own"], self._own.get(name, record["own"]))

    def finished(self, name: str) -> list[Run]:
        """A backbone's runs that have their final metrics, by seed."""
        folders = (each for each in self._folder.glob("*/") if _backbone_in(each) == name)
        records = (_read(folder / RECORD_FILE) for folder in folders)
        runs = (Run(_seed_of(each), each["metrics"]) for each in records if each.get("metrics"))
        return sorted(runs, key=lambda run: run.seed)

    def train(self, name: str, seed: int) -> None:
        folder = self._folder / name
        if (first := _read(folder / RECORD_FILE)) and _seed_of(first) != seed:
            folder = self._folder / f"{name}_seed{seed}"
        cfg = copy.deepcopy(self._configs[name])
        cfg.work_dir, cfg.randomness.seed = str(folder), seed
        seeded = {_SEED: seed}
        record = {"metrics": None, "shared": self._shared | seeded, "own": self._own[name] | seeded}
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

    def _settings(self, cfg: Config) -> Settings:
        """A config's settings without the work folder's path, so that the folder may move."""
        place = str(self._folder.absolute())
        return {
            key: value.removeprefix(place) if isinstance(value, str) else value
            for key, value in flattened(cfg.to_dict()).items()
            if key != "work_dir"
        }


def _backbone_in(folder: Path) -> str:
    return re.sub(r"_seed\d+$", "", folder.name)


def _seed_of(record: Mapping[str, Any]) -> int:
    return int(record["shared"][_SEED])


def _require_same(folder: Path, then: Settings, now: Settings) -> None:
    changes = [
        f"{key} was {then.get(key, 'not set')} and is {now.get(key, 'not set')}"
        for key in differing_keys(then, now)
        if key != _SEED and not key.endswith(_NO_EFFECT_ON_WEIGHTS)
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
        _seed_of(record)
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
