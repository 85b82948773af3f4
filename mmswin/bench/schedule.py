"""The order of a run: for each part, agreement first, and then the contenders in turns."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from mmswin.bench import agreement, contenders, floor, machine, method_parts, results, timing
from mmswin.bench.contenders import CONTENDERS, FLOOR
from mmswin.bench.job import Job
from mmswin.bench.plan import Part, Plan
from mmswin.bench.processes import FreshProcesses, JobError
from mmswin.bench.results import Report, Row
from mmswin.errors import ArgumentError, SetupError
from mmswin.runs.progress import Meter


def run(plan: Plan) -> Iterator[Report]:
    """Measure. Yields the report after each part, so that an interrupted run keeps what it has."""
    contenders.check_names(plan)
    plan = replace(plan, threads=plan.threads or torch.get_num_threads())
    report: Report = {
        "machine": machine.describe(plan.device),
        "plan": asdict(plan),
        "is_cpu_time": plan.counts_cpu_time,
        "skipped": {},
        "parts": {},
    }
    parts = plan.chosen_parts()
    wanted = {key: contenders.taking_part(plan, part) for key, part in parts.items()}
    for key, names in wanted.items():
        if not names:
            report["skipped"][key] = "none of --contenders takes part in it"
    for name in plan.contenders or ():
        if not any(name in names for names in wanted.values()):
            raise ArgumentError(
                f"--contenders {name} takes part in none of {', '.join(parts)}. Leave it out, or "
                "add inference to --parts."
            )

    with FreshProcesses(plan) as processes, TemporaryDirectory(prefix="mmswin-bench-") as folder:
        processes.preload(timing.__name__)
        # All imports come before any job, so that every contender starts from the same state.
        runnable = {
            key: _runnable(key, parts[key], wanted[key], plan, processes, report["skipped"])
            for key in parts
        }
        if not any(runnable.values()):
            reasons = "; ".join(f"{name}: {reason}" for name, reason in report["skipped"].items())
            raise SetupError(f"Nothing can be measured. {reasons}.")
        for key, part in parts.items():
            if runnable[key]:
                job = Job(plan, part.workload, Path(folder))
                arguments = (key, part, runnable[key], job, processes)
                report["parts"][key] = (
                    method_parts.run(*arguments) if part.methods else _PartRun(*arguments).run()
                )
                yield report


def _runnable(
    key: str,
    part: Part,
    names: list[str],
    plan: Plan,
    processes: FreshProcesses,
    skipped: dict[str, str],
) -> list[str]:
    """Those of ``names`` that can run here. The reasons of the others go into ``skipped``."""
    if part.toolbox and names and (reason := processes.preload(part.toolbox)):
        skipped[key] = reason
        return []
    for name in names:
        missing = filter(None, map(processes.preload, contenders.packages(name, part)))
        if reason := contenders.refusal(name, plan) or next(missing, None):
            skipped[name] = reason
    return [name for name in names if name not in skipped]


class _PartRun:
    def __init__(
        self, key: str, part: Part, names: list[str], job: Job, processes: FreshProcesses
    ) -> None:
        self._key, self._part, self._job, self._processes = key, part, job, processes
        self._has_floor = FLOOR in names
        self._meter, self._done = Meter(), 0
        workloads = [part.workload, *([part.workload.enlarged(part.growth)] if part.growth else [])]
        labels = {
            name: contenders.label(name, job.plan.device, job.workload.toolbox)
            for name in names
            if name != FLOOR
        }
        self._entries = [
            (Row(name, labels[name], workload.shape), job._replace(workload=workload))
            for name in labels
            for workload in workloads
        ]

    def run(self) -> dict[str, Any]:
        # The reference would need gigabytes for an enlarged image, so the usual one stands in.
        checked = [
            row for row, job in self._entries if CONTENDERS[row.name].is_swin and job == self._job
        ]
        repeats = self._job.plan.repeats
        self._meter.start(
            self._key, len(checked) + repeats * (len(self._entries) + self._has_floor)
        )
        speeds = []
        try:
            for row in checked:
                self._check(row)
            for repeat in range(repeats):
                # Every other turn runs backwards, so that a steady drift favours nobody.
                for row, job in self._entries[:: -1 if repeat % 2 else 1]:
                    self._time(row, job)
                if self._has_floor:
                    self._advance("timing matrix products")
                    speeds.append(self._processes.run(floor.product_speeds, self._job))
        finally:
            self._meter.stop()

        rows, least = [row for row, _ in self._entries], None
        if speeds:
            least = results.summarise_floor(
                self._processes.run(floor.count_flops, self._job), speeds
            )
        ratios = (
            results.compare_sizes(rows)
            if self._part.growth
            else results.compare(rows, least["seconds"] if least else None)
        )
        return {
            "title": self._part.title,
            "shape": list(self._part.workload.shape),
            "floor": least,
            **ratios,
        }

    def _check(self, row: Row) -> None:
        self._advance(f"checking {row.label}")
        row.error = self._attempt(agreement.error, row, self._job)
        if row.error is not None:
            row.problem = agreement.disagreement(row.error, self._job.plan.dtype)
        for other, _ in self._entries:
            if other.name == row.name:
                other.problem = row.problem

    def _time(self, row: Row, job: Job) -> None:
        self._advance(f"timing {row.label}")
        if not row.problem and (sample := self._attempt(timing.measure, row, job)):
            row.seconds.append(sample.seconds)
            row.saved_bytes = sample.saved_bytes
            if sample.peak_bytes is not None:
                row.peaks.append(sample.peak_bytes)

    def _attempt(self, function: Callable[[str, Job], Any], row: Row, job: Job) -> Any:
        try:
            return self._processes.run(function, row.name, job)
        except JobError as error:
            if os.environ.get("MMSWIN_TRACEBACK"):
                raise
            row.problem = str(error)
            return None

    def _advance(self, note: str) -> None:
        self._meter.update(self._done, note)
        self._done += 1
