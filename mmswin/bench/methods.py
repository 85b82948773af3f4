"""The paper's attention methods as contenders: building, checking and timing them."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmswin.backbones import SwinTransformer
from mmswin.backbones.ablations import PerformerAttention, SlidingAttention
from mmswin.backbones.arguments import ARCHITECTURES
from mmswin.bench.job import Job, random_weight
from mmswin.bench.plan import Workload
from mmswin.bench.timing import time_in_turns
from mmswin.ops import tf32

PATCH = 4
_CHECKED_SIDE = 224  # the reference stores all of global attention's scores


class Method(NamedTuple):
    label: str
    options: dict[str, Any]
    kernel: str = "none"  # the blocks whose attention a native kernel can compute
    checked_by: str | None = None  # another method that must give the same result
    tile: int = SlidingAttention.tile


METHODS = {
    "naive": Method("Sliding, naive", {"attn_method": "sliding"}, checked_by="sliding", tile=1),
    "sliding": Method("Sliding, tiled", {"attn_method": "sliding"}, checked_by="naive"),
    "performer": Method("Performer", {"attn_method": "performer"}),
    "unshifted": Method("Unshifted", {"shift_size": 0}, "all"),
    "padded": Method("Shifted, padded", {"attn_method": "padded"}, "unshifted", "cyclic"),
    "cyclic": Method("Shifted, cyclic", {}, "all"),
    "global": Method("Global", {"attn_method": "global"}),
}


class Target(NamedTuple):
    """One column: a whole backbone, or the mean attention layer of some blocks of a stage."""

    workload: Workload
    arch: str = "tiny"
    stage: int | None = None
    blocks: tuple[int, ...] = (0, 1)


class _Builder:
    """Builds backbones that share their weights, wherever names and shapes agree."""

    def __init__(self, device: str) -> None:
        self._device, self._generator = device, torch.Generator().manual_seed(1)
        self._weights: dict[tuple[str, torch.Size], Tensor] = {}

    def __call__(self, name: str, backend: str, **sizes: Any) -> SwinTransformer:
        with torch.device("meta"):
            model = SwinTransformer(
                attn_backend=backend, out_indices=-1, **sizes, **METHODS[name].options
            )
        for key, parameter in model.to_empty(device=self._device).named_parameters():
            if (entry := (key, parameter.shape)) not in self._weights:
                weight = random_weight(key, parameter, self._generator)
                self._weights[entry] = weight.to(self._device)
            parameter.data = self._weights[entry]
        for layer in model.modules():
            if isinstance(layer, PerformerAttention):
                layer.reset_parameters()
            elif isinstance(layer, SlidingAttention):
                layer.tile = METHODS[name].tile
        return model.eval()


def errors(names: Sequence[str], backend: str, job: Job) -> dict[str, float]:
    """Each method's largest difference from the float32 reference, in Swin-T's last output."""
    tf32.forbid()
    height, width = (min(side, _CHECKED_SIDE) for side in job.workload.shape[2:])
    image, build = (
        job._replace(workload=Workload(1, height, width)).image(),
        _Builder(job.plan.device),
    )
    found = {}
    with torch.no_grad():
        for name in names:
            (expected,) = build(METHODS[name].checked_by or name, "reference", arch="tiny")(image)
            with job.autocast():
                (actual,) = build(name, backend, arch="tiny")(image)
            found[name] = (actual - expected).abs().max().item()
    return found


def measure(names: Sequence[str], backend: str, target: Target, job: Job) -> dict[str, float]:
    """Each method's median seconds. They take turns call by call, since they differ by little."""
    job, build = job._replace(workload=target.workload), _Builder(job.plan.device)
    calls = [_call(name, backend, target, build, job) for name in names]
    with torch.no_grad(), job.autocast():
        seconds = time_in_turns(
            calls,
            warm_up=1,
            min_seconds=job.plan.min_seconds,
            cpu_time=job.plan.counts_cpu_time,
            synchronise=job.synchronise,
        )
    layers = 1 if target.stage is None else len(target.blocks)
    return {
        name: statistics.median(times) / layers for name, times in zip(names, seconds, strict=True)
    }


def _call(name: str, backend: str, target: Target, build: _Builder, job: Job) -> Callable[[], Any]:
    if target.stage is None:
        model, image = build(name, backend, arch=target.arch), job.image()
        return lambda: model(image)
    sizes, (batch, _, height, width) = ARCHITECTURES[target.arch], target.workload.shape
    channels, heads = sizes.embed_dims << target.stage, sizes.num_heads[target.stage]
    stage: Any = build(name, backend, embed_dims=channels, depths=(2,), num_heads=heads).stages[0]
    stride = PATCH << target.stage
    tokens = torch.randn(batch, height // stride, width // stride, channels, device=job.plan.device)
    return lambda: [stage.blocks[block].attn(tokens) for block in target.blocks]
