"""A run's samples, the ratios that follow from them, and the JSON that holds both."""

import json
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError
from mmswin.files import replacing

# What the ratios are taken to: the first of these that was measured, or else the first row.
_BASELINES = ("mmdet", "mmseg", "timm", "torchvision", "mmswin-reference")

Report = dict[str, Any]


@dataclass
class Row:
    """What was seen of one contender on one input. The lists have an entry for each repeat."""

    name: str
    label: str
    shape: Sequence[int]
    error: float | None = None
    problem: str | None = None
    seconds: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    saved_bytes: int | None = None

    @property
    def median_seconds(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds and not self.problem else None

    @property
    def peak_bytes(self) -> float | None:
        return statistics.median(self.peaks) if self.peaks and not self.problem else None

    def summary(self) -> dict[str, Any]:
        median = self.median_seconds
        return {
            **vars(self),
            "shape": list(self.shape),
            "error": finite(self.error),
            "median_seconds": median,
            "spread": spread(self.seconds) if median and len(self.seconds) > 1 else None,
            "peak_bytes": self.peak_bytes,
        }


def finite(value: float | None) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value or 0) else None


def spread(seconds: Sequence[float]) -> float:
    return (max(seconds) - min(seconds)) / statistics.median(seconds)


def summarise_floor(flops: int, speeds: Sequence[dict[str, float]]) -> dict[str, Any]:
    """The floor from the best speed of any library in any repeat."""
    best = {library: max(repeat[library] for repeat in speeds) for library in speeds[0]}
    fastest = max(best, key=best.__getitem__)
    return {
        "flops": flops,
        "flops_per_second": best,
        "library": fastest,
        "seconds": flops / best[fastest],
    }


def compare(rows: Sequence[Row], floor_seconds: float | None) -> dict[str, Any]:
    """The rows with their ratios to a baseline, and to the floor where they do Swin's work."""
    measured = {row.name: row for row in rows if row.median_seconds}
    base = next((measured[name] for name in (*_BASELINES, *measured) if name in measured), None)
    if len(measured) < 2:
        base = None
    summaries = [row.summary() for row in rows]
    for row, summary in zip(rows, summaries, strict=True):
        if base is not None:
            summary["speedup"] = _ratio(base.median_seconds, row.median_seconds)
            summary["peak_ratio"] = _ratio(row.peak_bytes, base.peak_bytes)
            summary["saved_ratio"] = _ratio(row.saved_bytes, base.saved_bytes)
        if row.error is not None:
            summary["over_floor"] = _ratio(row.median_seconds, floor_seconds)
    return {"baseline": base.label if base else None, "rows": summaries}


def compare_sizes(rows: Sequence[Row]) -> dict[str, Any]:
    """The rows with their cost per pixel, as a ratio to the same contender's first row."""
    first: dict[str, Row] = {}
    summaries = [row.summary() for row in rows]
    for row, summary in zip(rows, summaries, strict=True):
        base = first.setdefault(row.name, row)
        area = summary["area"] = math.prod(row.shape) / math.prod(base.shape)
        summary["time_per_pixel"] = _ratio(_ratio(row.median_seconds, base.median_seconds), area)
        summary["peak_per_pixel"] = _ratio(_ratio(row.peak_bytes, base.peak_bytes), area)
    return {"baseline": None, "rows": summaries}


def has_problems(report: Report) -> bool:
    return any(row["problem"] for part in report["parts"].values() for row in part["rows"])


def check_writable(path: Path) -> None:
    """Refuse now a place that would fail after minutes of measuring."""
    file = path.resolve()
    is_replaceable = not file.exists() or (file.is_file() and os.access(file, os.W_OK))
    if not (is_replaceable and file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise ArgumentError(
            f"Cannot write --json {path}. Name a file in a writable folder that exists, or - to "
            "print it."
        )


def to_json(report: Report) -> str:
    return json.dumps(report, indent=1, allow_nan=False) + "\n"


def write(report: Report, path: Path) -> None:
    with replacing(path.resolve()) as draft:
        draft.write_text(to_json(report), encoding="utf-8")


def read(path: Path) -> Report:
    try:
        report = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot read the results in {path}: {error}.") from error
    if not isinstance(report, dict) or not {"machine", "plan", "parts", "skipped"} <= set(report):
        raise ArgumentError(f"{path} was not written by `mmswin bench --json`.")
    return report


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None
