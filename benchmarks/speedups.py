"""Table cells with a model's speed over a peer's."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from mmswin.bench.timing import time_in_turns

REPEATS = 7
HEADER = "| | Parameters | Inference | Training step |\n|---|--:|--:|--:|"


def row(label: str, peer: nn.Module, ours: nn.Module, x: Tensor) -> str:
    with torch.no_grad():
        inference = _compare(lambda model: model(x), peer.eval(), ours.eval())
    training = _compare(lambda model: _total(model(x)).backward(), peer.train(), ours.train())
    sizes = [sum(parameter.numel() for parameter in each.parameters()) for each in (peer, ours)]
    return f"| {label} | 1/{sizes[0] / sizes[1]:.1f} | {inference} | {training} |"


def speedup(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """The median and range of the ratios of two series of times."""
    ratios = sorted(peer / mine for peer, mine in zip(theirs, ours, strict=True))
    return f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"


def _compare(call: Callable[[nn.Module], object], peer: nn.Module, ours: nn.Module) -> str:
    calls = [partial(call, model) for model in (peer, ours)]
    return speedup(*time_in_turns(calls, warm_up=1, min_rounds=REPEATS))


def _total(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    parts = [output] if isinstance(output, Tensor) else output
    return torch.stack([part.sum() for part in parts]).sum()
