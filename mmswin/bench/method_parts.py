"""The parts that compare attention methods: the paper's table 5, and growth with the image."""

import math
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmswin.bench import agreement, contenders, methods, results
from mmswin.bench.job import Job
from mmswin.bench.methods import METHODS, PATCH, Target
from mmswin.bench.plan import Part
from mmswin.bench.processes import FreshProcesses, JobError
from mmswin.runs.progress import Meter

_ARCHITECTURES = {"Swin-T": "tiny", "Swin-S": "small", "Swin-B": "base"}
_AREAS = (1 / 8, 1 / 4, 1 / 2, 1)


@dataclass
class _Row:
    """One method on one back end. ``seconds`` has each column's repeats."""

    name: str
    contender: str
    error: float | None = None
    problem: str | None = None
    seconds: dict[str, list[float]] = field(default_factory=dict)


def targets(part: Part) -> dict[str, Target]:
    """The part's columns, by their headings."""
    workload = part.workload
    if part.is_series:
        series = (each for area in _AREAS if all((each := workload.enlarged(area)).shape))
        return {
            f"{each.height}x{each.width}": Target(each, stage=0, blocks=(1,)) for each in series
        }
    return {
        **{f"Stage {stage + 1}": Target(workload, stage=stage) for stage in range(4)},
        **{heading: Target(workload, arch) for heading, arch in _ARCHITECTURES.items()},
    }


def run(
    key: str, part: Part, names: Sequence[str], job: Job, processes: FreshProcesses
) -> dict[str, Any]:
    """Measure ``part.methods`` on the back end of each contender in ``names``."""
    rows = [_Row(method, name) for name in names for method in part.methods]
    columns, meter = targets(part), Meter()
    turns = [
        (heading, name, -1 if repeat % 2 else 1)
        for repeat in range(job.plan.repeats)
        for heading in columns
        for name in names
    ]
    # A model on the meta device imports this, which takes longer than most jobs.
    processes.preload("torch._dynamo")

    def attempt(function: Callable[..., Any], name: str, step: int, *more: Any) -> list[Any]:
        runnable = [row for row in rows if row.contender == name and not row.problem][::step]
        arguments = ([row.name for row in runnable], contenders.backend_of(name), *more, job)
        try:
            found = processes.run(function, *arguments) if runnable else {}
        except JobError as error:
            if os.environ.get("MMSWIN_TRACEBACK"):
                raise
            for row in runnable:
                row.problem = str(error)
            return []
        return [(row, found[row.name]) for row in runnable]

    meter.start(key, len(turns))
    try:
        for name in names:
            meter.update(0, "checking the methods")
            for row, error in attempt(methods.errors, name, 1):
                row.error, row.problem = error, agreement.disagreement(error, job.plan.dtype)
        for done, (heading, name, step) in enumerate(turns):
            meter.update(done, f"timing {heading}")
            for row, seconds in attempt(methods.measure, name, step, columns[heading]):
                row.seconds.setdefault(heading, []).append(seconds)
    finally:
        meter.stop()
    swins = {row.contender: row for row in rows if row.name == "cyclic"}
    return {
        "title": part.title,
        "shape": list(part.workload.shape),
        "is_cpu_time": job.plan.counts_cpu_time,
        "contenders": {name: contenders.label(name, job.plan.device) for name in names},
        "rows": [
            _summary(row, part, columns, job.plan.device)
            | {"over_cyclic": _time_ratio(row, swins[row.contender])}
            for row in rows
        ],
    }


def _summary(row: _Row, part: Part, columns: Mapping[str, Target], device: str) -> dict[str, Any]:
    medians = {heading: statistics.median(each) for heading, each in row.seconds.items()}
    spreads = (results.spread(each) for each in row.seconds.values() if len(each) > 1)
    is_native = row.contender == contenders.OURS and contenders.default_backend(device) == "cpu"
    summary = {
        **vars(row),
        "label": METHODS[row.name].label,
        "kernel": METHODS[row.name].kernel if is_native else "none",
        "error": results.finite(row.error),
        "layer_seconds": {k: v for k, v in medians.items() if columns[k].stage is not None},
        "images_per_second": {
            k: part.workload.batch / v for k, v in medians.items() if columns[k].stage is None
        },
        "spread": max(spreads, default=None),
    }
    if part.is_series:
        tokens = [math.prod(columns[each].workload.shape[2:]) // PATCH**2 for each in medians]
        summary |= {"tokens": tokens, "exponent": fit_exponent(tokens, list(medians.values()))}
    return summary


def _time_ratio(row: _Row, base: _Row) -> float | None:
    """For whole backbones. Each ratio is from one process, so that the machine's drift cancels."""
    ratios = [
        ours / theirs
        for heading in _ARCHITECTURES
        for ours, theirs in zip(
            *(each.seconds.get(heading, ()) for each in (row, base)), strict=False
        )
    ]
    return statistics.median(ratios) if ratios else None


def fit_exponent(sizes: Sequence[float], costs: Sequence[float]) -> float | None:
    """The power of the size that the cost grows with, by least squares on the logarithms."""
    if len(set(sizes)) < 2:
        return None
    logarithms = ([math.log(value) for value in values] for values in (sizes, costs))
    return statistics.linear_regression(*logarithms).slope
