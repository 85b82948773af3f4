"""What a config's model costs: parameters, FLOPs, latency and memory, for one image."""

import statistics
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from mmswin.acceleration import accelerate
from mmswin.bench import memory
from mmswin.bench.job import Job
from mmswin.bench.plan import Plan, Workload
from mmswin.bench.processes import FreshProcesses, JobError
from mmswin.bench.timing import Sample, time_calls
from mmswin.compare import probe
from mmswin.compare.flops import count_flops, count_parameters
from mmswin.compare.forward import Size, inference
from mmswin.compare.swap import inner_model
from mmswin.config import parts
from mmswin.errors import ConfigError, as_config_error
from mmswin.settings import kind, nested_dicts

_DETECTION_SIZE = Size(1280, 800)  # the paper's figures are for it


def usual_size(cfg: Config) -> Size:
    """The size that the config tests at, in multiples of 32."""
    steps = list(nested_dicts(cfg.get("test_dataloader") or cfg.get("val_dataloader")))
    for step in steps:
        if "CenterCrop" in kind(step) and isinstance(side := step.get("crop_size"), int):
            return Size(side, side)
    scales = [step.get("scale") for step in steps if "Resize" in kind(step)]
    crop = (parts.preprocessor(cfg) or {}).get("size")
    for scale in (*scales, crop and crop[::-1]):
        if isinstance(scale, list | tuple) and all(isinstance(side, int) for side in scale):
            if sorted(scale) == [800, 1333]:
                return _DETECTION_SIZE
            return Size(*(-(-side // 32) * 32 for side in scale))
    return _DETECTION_SIZE if cfg.default_scope == "mmdet" else Size(512, 512)


def count(cfg: Config, size: Size) -> dict[str, int]:
    settings = inner_model(cfg)
    if "language_model" in settings:
        raise ConfigError("This model's cost depends on a text prompt, so it is not measured.")
    channels = probe.input_channels(settings)
    with probe.in_scope(cfg.default_scope), as_config_error("Cannot count the model's FLOPs"):
        model = probe.build_empty(settings)
        return {
            "parameters": count_parameters(model),
            "backbone_parameters": count_parameters(model.backbone),
            "flops": count_flops(model, size, channels),
            "backbone_flops": count_flops(model.backbone, size, channels),
        }


def measure(
    configs: Mapping[str, Config], size: Size, plan: Plan
) -> Iterator[tuple[str, dict[str, Any] | JobError]]:
    """Each config's latency and memory. They take turns, so that a slow spell slows them all."""
    job = Job(plan, Workload(1, size.height, size.width), Path())
    samples: dict[str, list[Sample]] = {name: [] for name in configs}
    with FreshProcesses(plan) as processes:
        for scope in {cfg.default_scope for cfg in configs.values()}:
            processes.preload(scope)
        for _ in range(plan.repeats):
            for name in list(samples):
                cfg = configs[name]
                model = ConfigDict(inner_model(cfg)).to_dict()
                imports = (cfg.get("custom_imports") or {}).get("imports") or []
                imports = [imports] if isinstance(imports, str) else list(imports)
                try:
                    sample = processes.run(_sample, model, cfg.default_scope, imports, job)
                    samples[name].append(sample)
                except JobError as error:
                    del samples[name]
                    yield name, error
    for name, own in samples.items():
        seconds = [sample.seconds for sample in own]
        peaks = [sample.peak_bytes for sample in own if sample.peak_bytes is not None]
        yield (
            name,
            {
                "latency_seconds": statistics.median(seconds),
                "latency_spread": (max(seconds) - min(seconds)) / statistics.median(seconds),
                "peak_bytes": statistics.median_low(peaks) if peaks else None,
            },
        )


def _sample(settings: dict[str, Any], scope: str, imports: list[str], job: Job) -> Sample:
    for module in imports:
        import_module(module)
    torch.manual_seed(0)
    _, _, height, width = job.workload.shape
    with probe.in_scope(scope):
        model = MODELS.build(ConfigDict(probe.offline(settings)))
        model.init_weights()
        accelerate(model)
        model.to(job.plan.device)
        image = torch.randn(1, probe.input_channels(settings), height, width).to(job.plan.device)
        with inference(model, Size(width, height)) as infer:
            peak = memory.watch_peak(job.plan.device)
            infer(image)
            seconds = time_calls(lambda: infer(image), job, job.plan.min_seconds)
    return Sample(statistics.median(seconds), peak(), None)
