"""One repeat of one contender: build it, warm it up, and time it."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

from mmswin.bench import contenders, memory
from mmswin.bench.job import Job
from mmswin.bench.whole import WholeModel


class Sample(NamedTuple):
    seconds: float
    peak_bytes: int | None
    saved_bytes: int | None


def measure(name: str, job: Job) -> Sample:
    model, image = contenders.build(name, job), job.image()
    if job.workload.config:
        model = contenders.ready(WholeModel(model, job), job)

    def infer() -> None:
        with torch.no_grad(), job.autocast():
            model(image)

    def train(watch: AbstractContextManager[object] | None = None) -> None:
        with watch or nullcontext(), job.autocast():
            outputs = model(image)
        torch.autograd.backward(outputs, [output.detach() for output in outputs])
        model.zero_grad()

    # From before the warm-up, so that whatever a contender caches there counts against it.
    peak = memory.watch_peak(job.plan.device)
    saved = memory.SavedTensors(model) if job.workload.training else None
    if saved is None:
        infer()
        if name == "onnxruntime":  # it plans its memory in one call, and allocates it in the next
            infer()
    else:
        train(saved)
    seconds = time_calls(infer if saved is None else train, job, job.plan.min_seconds)
    return Sample(statistics.median(seconds), peak(), None if saved is None else saved.bytes)


def time_calls(call: Callable[[], object], job: Job, min_seconds: float) -> list[float]:
    """The seconds of each of as many calls as fill ``min_seconds``; at least one."""
    seconds: list[float] = []
    job.synchronise()
    deadline = time.perf_counter() + min_seconds
    while not seconds or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        job.synchronise()
        seconds.append(time.perf_counter() - start)
    return seconds
