"""The timing loop of every benchmark, and one repeat of one contender on it."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mmswin.bench import contenders, memory
from mmswin.bench.job import Job


class Sample(NamedTuple):
    seconds: float
    peak_bytes: int | None
    saved_bytes: int | None


def measure(name: str, job: Job) -> Sample:
    model, image = contenders.build(name, job), job.image()

    def infer() -> None:
        with torch.no_grad(), job.autocast():
            model(image)

    def train(watch: AbstractContextManager[object] | None = None, image: Tensor = image) -> None:
        with watch or nullcontext(), job.autocast():
            outputs = model(image)
        torch.autograd.backward(outputs, [output.detach() for output in outputs])
        model.zero_grad()

    # From before the warm-up, so that whatever a contender caches there counts against it.
    peak = memory.watch_peak(job.plan.device)
    saved = memory.SavedTensors(model) if job.workload.training else None
    if saved is None:
        infer()
        if name in contenders.EXPORTED:  # they plan memory in one call, and allocate it in the next
            infer()
    else:
        train(saved)
    if job.workload.is_multiscale:  # once only, or the sizes would not be new
        crops = [image[..., : each.height, : each.width] for each in job.workload.scales()]
        steps = [partial(train, image=crop.contiguous()) for crop in crops]
        times = time_in_turns(steps, cpu_time=job.plan.counts_cpu_time, synchronise=job.synchronise)
        seconds = [statistics.mean(once for (once,) in times)]
    else:
        seconds = time_calls(infer if saved is None else train, job, job.plan.min_seconds)
    return Sample(statistics.median(seconds), peak(), None if saved is None else saved.bytes)


def time_calls(call: Callable[[], object], job: Job, min_seconds: float) -> list[float]:
    """The seconds of each of as many calls as fill ``min_seconds``; at least one."""
    return time_in_turns(
        [call],
        min_seconds=min_seconds,
        cpu_time=job.plan.counts_cpu_time,
        synchronise=job.synchronise,
    )[0]


def time_in_turns(
    calls: Sequence[Callable[[], object]],
    *,
    warm_up: int = 0,
    min_rounds: int = 1,
    min_seconds: float = 0.0,
    cpu_time: bool = False,
    synchronise: Callable[[], None] = lambda: None,
) -> list[list[float]]:
    """Each call's seconds in every round, after ``warm_up`` rounds that are not timed.

    Every other round runs backwards, so that a steady drift favours no call.
    """
    clock = time.process_time if cpu_time else time.perf_counter
    for call in [*calls] * warm_up:
        call()
    synchronise()
    seconds: list[list[float]] = [[] for _ in calls]
    turns = list(zip(calls, seconds, strict=True))
    deadline = clock() + min_seconds
    while len(seconds[0]) < min_rounds or clock() < deadline:
        for call, times in turns:
            start = clock()
            call()
            synchronise()
            times.append(clock() - start)
        turns.reverse()
    return seconds
