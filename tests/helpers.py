"""What many test modules share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
SMALL = {"embed_dims": 8, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 2, 4), "drop_path_rate": 0.0}

needs_cpu_half = pytest.mark.skipif(
    torch.__version__ < (2, 3), reason="this torch has no float16 on the CPU"
)


def randomise(module, seed=0):
    """Give every parameter a value that matters: default norms and biases would hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if name.endswith("logit_scale"):
                parameter.copy_(1.5 + 0.5 * noise)
            elif not name.endswith("weight"):
                parameter.copy_(0.5 * noise)
            elif parameter.ndim == 1:
                parameter.copy_(1 + 0.2 * noise)
            else:
                parameter.copy_(noise * parameter[0].numel() ** -0.5)
    return module


def assert_all_close(actual, expected, tolerance=1e-4):
    """Compare two sequences of tensors by their largest absolute difference."""
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def run(*command, check=True, env=None, **options):
    """Run a program to its end. The result's `stdout` holds both of its output streams."""
    result = subprocess.run(
        [str(part) for part in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert not check or result.returncode == 0, result.stdout[-6000:]
    return result


def quick_start(*path):
    """The variables for a process that needs mmdet or mmseg, and no classifier."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT / "tests/quick_start"]))}


def run_python(code, *, start_up_hook=True, **options):
    """Run code in a fresh interpreter, if need be without the environment's .pth files."""
    code = textwrap.dedent(code)
    if start_up_hook:
        return run(sys.executable, "-c", code, **options)
    search_path = os.pathsep.join([str(ROOT), *filter(None, sys.path)])
    return run(sys.executable, "-S", "-c", code, env={"PYTHONPATH": search_path}, **options)


def data_root(assets, config):
    """The real images that suit a COCO or ADE20K config."""
    return (
        assets / "data" / ("coco_mini" if "coco" in config else "ade20k_mini/ADEChallengeData2016")
    )
