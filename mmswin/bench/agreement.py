"""Checking that a contender computes what the reference back end does, before it is timed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mmswin.bench import contenders
from mmswin.bench.job import Job
from mmswin.bench.peers import in_their_terms
from mmswin.ops import tf32

# In half precision, 32 roundings' worth: enough for a whole backbone, and less than a wrong mask.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2**-2, "float16": 2**-5}

Results = tuple[list[Tensor], dict[str, Tensor]]


def error(name: str, job: Job) -> float:
    """The contender's largest difference from the float32 reference on the workload's input.

    That of an output is absolute. That of a gradient is a share of the tensor's largest entry, and
    so is that of a whole model's result. Its gradients are left out: rounding switches a few ReLUs.
    """
    tf32.forbid()
    contender = contenders.CONTENDERS[name]
    expected_outputs, expected_gradients = _expected(contender.rules, job)
    model = contenders.build(name, job)
    outputs, gradients = _results(model, job)

    pairs = zip(outputs, expected_outputs, strict=True)
    errors = [_difference(actual, expected) for actual, expected in pairs]
    if job.workload.config:
        errors[0] /= expected_outputs[0].abs().max()
    elif job.workload.training:
        for key, expected in in_their_terms(expected_gradients, model, contender.layout).items():
            # The least divisor is for gradients that are zero, as the bias's is on a 1x1 map.
            errors.append(
                _difference(gradients[key], expected) / expected.abs().max().clamp(min=0.01)
            )
    return torch.stack(errors).max().item()  # unlike Python's max, this keeps a NaN


def disagreement(error: float, dtype: str) -> str | None:
    """Why a contender with this error is not timed, if it is not."""
    if error <= TOLERANCES[dtype]:
        return None
    return f"it differs from the reference by {error:.1e}, and {TOLERANCES[dtype]:.1e} is allowed"


def _difference(actual: Tensor, expected: Tensor) -> Tensor:
    return (
        (actual - expected).abs().max()
        if actual.shape == expected.shape
        else torch.tensor(torch.inf)
    )


def _expected(rules: Mapping[str, Any], job: Job) -> Results:
    path = job.file("-".join(["reference", *map(str, rules.values())]))
    if not path.exists():
        exact = job._replace(plan=replace(job.plan, dtype="float32"))
        reference = contenders.ready(contenders.our_swin("reference", exact, **rules), exact)
        torch.save(_results(reference, exact), path)
    return torch.load(path, weights_only=True)


def _results(model: nn.Module, job: Job) -> Results:
    """The outputs and, in training, each parameter's gradient; in float32 on the CPU."""
    with torch.set_grad_enabled(job.workload.training), job.autocast():
        outputs = model(job.image())
    gradients = {}
    if job.workload.training and not job.workload.config:
        generator = torch.Generator().manual_seed(3)
        upstream = [
            (torch.randn(output.shape, generator=generator) * output.numel() ** -0.5).to(output)
            for output in outputs
        ]
        names, parameters = zip(*model.named_parameters(), strict=True)
        values = torch.autograd.grad(outputs, parameters, upstream)
        gradients = {name: value.cpu() for name, value in zip(names, values, strict=True)}
    return [output.detach().float().cpu() for output in outputs], gradients
