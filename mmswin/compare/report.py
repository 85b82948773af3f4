"""A comparison's figures, their caveats, and what it keeps of an earlier one in its folder."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError
from mmswin.runs.hooks.curves import headline_metrics

_SUFFIXES = ("json", "md", "csv", "png")
_TIMED = ("latency_seconds", "latency_spread", "peak_bytes")
_TIMED_WITH = ("processor", "device", "threads", "repeats", "tf32")


@dataclass
class Run:
    seed: int
    metrics: dict[str, float]  # of its last validation


@dataclass
class Row:
    """One backbone. A figure is None until it has been measured."""

    backbone: str
    weights: str | None = None  # None is from scratch
    parameters: int | None = None
    backbone_parameters: int | None = None
    flops: int | None = None
    backbone_flops: int | None = None
    latency_seconds: float | None = None
    latency_spread: float | None = None  # the repeats' range over their median
    peak_bytes: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # the runs' mean
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    runs: list[Run] = field(default_factory=list)

    def take(self, runs: list[Run]) -> None:
        self.runs = runs
        names = dict.fromkeys(name for run in runs for name in run.metrics)
        self.metrics = {name: statistics.fmean(self.scores(name)) for name in names}

    def scores(self, metric: str) -> list[float]:
        return [run.metrics[metric] for run in self.runs if metric in run.metrics]

    def deviation(self, metric: str) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return statistics.stdev(scores) if len(scores := self.scores(metric)) > 1 else None


@dataclass
class Report:
    config: str
    width: int
    height: int
    rows: list[Row]
    data: str | None = None
    seed: int | None = None  # the first; None without training
    machine: dict[str, Any] | None = None  # None without timing

    def headline_metrics(self) -> list[str]:
        names = list(dict.fromkeys(name for row in self.rows for name in row.metrics))
        return headline_metrics(names)

    def warnings(self) -> list[str]:
        """What makes the rows' accuracy incomparable."""
        rows, found = [row for row in self.rows if row.parameters or not row.error], []
        scratch = [row.backbone for row in rows if not row.weights]
        more_data = [row.backbone for row in rows if "22k" in (row.weights or "").lower()]
        if 0 < len(scratch) < len(rows):
            found.append(
                f"Not like for like in accuracy: all but {', '.join(scratch)} are pretrained. "
                "--scratch leaves out the weights."
            )
        if 0 < len(more_data) < len(rows) - len(scratch):
            found.append(
                f"Not like for like in accuracy: only {', '.join(more_data)} had ImageNet-22K."
            )
        return found

    def ties(self) -> list[tuple[str, str, str]]:
        """Each metric, its leader, and a backbone whose best seed reaches the leader's worst."""
        found = []
        for metric in self.headline_metrics():
            rows = [row for row in self.rows if len(row.scores(metric)) > 1]
            rows.sort(key=lambda row: -row.metrics[metric])
            for other in rows[1:]:
                if max(other.scores(metric)) >= min(rows[0].scores(metric)):
                    found.append((metric, rows[0].backbone, other.backbone))
        return found


def read_report(folder: Path, stem: str) -> Report | None:
    """Refuses files of a report's names that are something else, as saving would replace them."""
    files = [folder / f"{stem}.{suffix}" for suffix in _SUFFIXES]
    if not (present := [file for file in files if file.is_file()]):
        return None
    try:
        saved = json.loads(files[0].read_bytes())
        del saved["warnings"]
        rows = [Row(**row) for row in saved["rows"]]
        for row, own in zip(rows, saved["rows"], strict=True):
            row.runs = [Run(**run) for run in own.get("runs", ())]
        return Report(**saved | {"rows": rows})
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ArgumentError(
            f"{present[0]} would be replaced, and is no part of an earlier comparison. Move it, or "
            "choose another --work-dir."
        ) from error


def keep_earlier(
    report: Report, earlier: Report, finished: Callable[[str], list[Run] | None]
) -> None:
    """Add the other backbones that were trained here, and any timings that still apply."""
    is_same_size = (report.width, report.height) == (earlier.width, earlier.height)
    then, now = earlier.machine or {}, report.machine or earlier.machine or {}
    is_same_timing = is_same_size and all(then.get(key) == now.get(key) for key in _TIMED_WITH)
    rows, kept = {row.backbone: row for row in report.rows}, []
    for old in earlier.rows:
        row = rows.get(old.backbone)
        if row is None:
            if not (runs := finished(old.backbone)):
                continue
            row = replace(old, error=None)
            row.take(runs)
            vars(row).update(dict.fromkeys(_TIMED))
            if not is_same_size:
                row.flops = row.backbone_flops = None
            kept.append(row)
        is_same_model = (row.parameters, row.flops) == (old.parameters, old.flops)
        if is_same_timing and is_same_model and old.latency_seconds and not row.latency_seconds:
            vars(row).update({name: getattr(old, name) for name in _TIMED})
            report.machine = now
    report.rows[:0] = kept
