"""One config with several backbones: swapping, measuring and training, each able to fail alone."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import torch
from mmengine.config import Config

from mmswin.bench import machine
from mmswin.bench.plan import Plan
from mmswin.compare import costs, plot, tables
from mmswin.compare.choices import ORIGINAL
from mmswin.compare.forward import Size
from mmswin.compare.report import Report, Row
from mmswin.compare.swap import Weights, drop_model_weights, inner_model, starting_weights, swap
from mmswin.compare.training import Trainings
from mmswin.errors import ArgumentError, ConfigError, MMSwinError
from mmswin.files import make_folder, write_file
from mmswin.runs import preflight
from mmswin.runs.weights import start_afresh
from mmswin.wording import say, warn


class Comparison:
    """``backbones`` gives each preset's weights. ``freeze`` overrules each family's habit."""

    def __init__(
        self,
        cfg: Config,
        backbones: Mapping[str, Weights],
        size: Size | None,
        freeze: int | None = None,
    ) -> None:
        self._cfg, self._freeze = cfg, freeze
        self._configs: dict[str, Config] = {}
        self._rows = {name: Row(name) for name in backbones}
        refusals = []
        for name, weights in backbones.items():
            try:
                self._add(name, weights)
            except MMSwinError as error:
                refusals.append(error)
                self._rows[name].error = str(error)
        if not self._configs:
            raise refusals[0]
        for refusal in refusals:
            warn(str(refusal))
        self._size = size or costs.usual_size(cfg)
        self.report = Report(Path(cfg.filename).stem, *self._size, list(self._rows.values()))

    def write_configs(self, folder: Path) -> list[Path]:
        """Refuses to replace a file that has other content, since it may have been edited."""
        make_folder(folder, "--write-configs")
        texts = {
            folder / f"{self.report.config}_{name}.py": cfg.pretty_text
            for name, cfg in self._configs.items()
        }
        for file, text in texts.items():
            if file.is_file() and file.read_text("utf-8", "replace") != text:
                raise ArgumentError(
                    f"{file} exists, with other content. Remove it, or give --write-configs "
                    "another folder."
                )
        for file, text in texts.items():
            write_file(file, text)
        return list(texts)

    def prepare_training(self) -> Trainings:
        """Refuses early whatever would stop every run, or make the results incomparable."""
        if not self._cfg.get("val_dataloader"):
            raise ConfigError(
                "--train compares validation metrics, and there is no validation data. Give the "
                "config a val_dataloader, or hold some of --data out with --val-fraction."
            )
        for split in ("train", "val"):
            preflight.require_data(self._cfg, split)
        trainings = Trainings(self._cfg, self._configs)
        trainings.require_same_settings()
        make_folder(self._cfg.work_dir, "--work-dir")
        self.report.seed = self._cfg.randomness.seed
        return trainings

    def count(self) -> None:
        for name, cfg in self._configs.items():
            with self._recording_failure(name):
                vars(self._rows[name]).update(costs.count(cfg, self._size))

    def measure(self, plan: Plan) -> None:
        self.report.machine = machine.describe(plan.device) | {
            "device": plan.device,
            "threads": plan.threads or torch.get_num_threads(),
            "repeats": plan.repeats,
        }
        counted = {name: cfg for name, cfg in self._configs.items() if self._rows[name].flops}
        if counted:
            say(f"Timing {', '.join(counted)} (--no-timing skips this).", err=True)
        for name, figures in costs.measure(counted, self._size, plan) if counted else ():
            if isinstance(figures, Exception):
                self._fail(name, f"It could not be timed: {figures}")
            else:
                vars(self._rows[name]).update(figures)

    def train(self, trainings: Trainings, seeds: Sequence[int]) -> None:
        """Every backbone gets one seed before any gets the next. Saves after each run."""
        for name in self._configs:
            self._rows[name].take(trainings.finished(name))
        for seed, name in product(seeds, self._configs):
            row = self._rows[name]
            if any(run.seed == seed for run in row.runs):
                say(f"{name} is trained already with seed {seed}.", err=True)
                continue
            say(f"Training {name} with seed {seed}.", err=True)
            with self._recording_failure(name):
                trainings.train(name, seed)
                row.take(trainings.finished(name))
            self.save("results")

    def save(self, stem: str) -> list[Path]:
        folder = Path(self._cfg.work_dir)
        make_folder(folder, "--work-dir")
        written = []
        for suffix, render in (
            ("json", tables.as_json),  # first: it shows that the others are a comparison's
            ("md", tables.as_markdown),
            ("csv", tables.as_csv),
            ("png", plot.as_png),
        ):
            file = folder / f"{stem}.{suffix}"
            if content := render(self.report):
                write_file(file, content)
                written.append(file)
            else:
                file.unlink(missing_ok=True)  # an earlier plot would not show this table
        return written

    def _add(self, name: str, weights: Weights) -> None:
        row = self._rows[name]
        if name != ORIGINAL:
            cfg, row.notes = swap(self._cfg, name, weights)
        elif "type" not in (inner_model(self._cfg).get("backbone") or {}):
            raise ConfigError(f"{self._cfg.filename} has no model.backbone to compare.")
        else:
            cfg = copy.deepcopy(self._cfg)
            cfg.work_dir = f"{cfg.work_dir}_{name}"  # as a swap does
            if not weights:
                row.notes = drop_model_weights(cfg)
                start_afresh(inner_model(cfg)["backbone"])
        self._configs[name], row.weights = cfg, starting_weights(cfg)
        if self._freeze is not None and row.weights:
            inner_model(cfg)["backbone"]["frozen_stages"] = self._freeze or -1

    @contextmanager
    def _recording_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # of any kind: hours of the others' training may follow
            if os.environ.get("MMSWIN_TRACEBACK"):
                raise
            is_ours = isinstance(error, MMSwinError)
            self._fail(name, str(error) if is_ours else f"{type(error).__name__}: {error}")

    def _fail(self, name: str, message: str) -> None:
        warn(f"{name} failed, and the others go on. {message}")
        row = self._rows[name]
        if message not in (row.error or ""):  # as another seed's may be
            row.error = f"{row.error} {message}" if row.error else message
