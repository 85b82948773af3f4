"""Timing a model against a peer, in calls that take turns."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

REPEATS = 7
HEADER = "| | Parameters | Inference | Training step |\n|---|--:|--:|--:|"


def row(label: str, peer: nn.Module, ours: nn.Module, x: Tensor) -> str:
    with torch.no_grad():
        inference = _speedup(lambda model: model(x), peer.eval(), ours.eval())
    training = _speedup(lambda model: _total(model(x)).backward(), peer.train(), ours.train())
    sizes = [sum(parameter.numel() for parameter in each.parameters()) for each in (peer, ours)]
    return f"| {label} | 1/{sizes[0] / sizes[1]:.1f} | {inference} | {training} |"


def _speedup(call: Callable[[nn.Module], object], peer: nn.Module, ours: nn.Module) -> str:
    """The median and range of the ratios, after one call of each to warm up."""
    pairs = [(_seconds(call, peer), _seconds(call, ours)) for _ in range(REPEATS + 1)][1:]
    ratios = sorted(theirs / mine for theirs, mine in pairs)
    return f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"


def _seconds(call: Callable[[nn.Module], object], model: nn.Module) -> float:
    start = time.perf_counter()
    call(model)
    return time.perf_counter() - start


def _total(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    parts = [output] if isinstance(output, Tensor) else output
    return torch.stack([part.sum() for part in parts]).sum()
