"""The hardware and versions that a report's figures belong to."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import mmswin
from mmswin.errors import ArgumentError
from mmswin.ops import tf32

_PEERS = ("mmdet", "mmsegmentation", "timm", "torchvision", "onnxruntime", "openvino", "triton")


def describe(device: str) -> dict[str, Any]:
    """Facts about this machine. Raises if it has no such device."""
    versions = {"mmswin": mmswin.__version__, "torch": str(torch.__version__)}
    for package in _PEERS:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "processor": _cpu_name() if device == "cpu" else _gpu_name(device),
        **({"tf32": True} if tf32.is_used_by_convolutions(device) else {}),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": versions,
    }


def _cpu_name() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def _gpu_name(device: str) -> str:
    count = torch.cuda.device_count()
    if int(device.partition(":")[2] or 0) >= count:
        raise ArgumentError(
            f"--device {device} does not exist: torch sees {count} GPU(s). Use --device cpu, or "
            "check the driver and CUDA_VISIBLE_DEVICES."
        )
    return torch.cuda.get_device_name(device)
