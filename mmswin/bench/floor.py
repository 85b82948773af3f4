"""The floor: the backbone's FLOPs at the speed of the best large matrix product on the machine."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from mmswin.bench.job import Job
from mmswin.bench.timing import time_calls

# Rows, inner width and columns: a square, and a tall one whose weights stay in the cache.
_SHAPES = {"cpu": [(2048, 2048, 2048), (4096, 384, 1536)], "cuda": [(8192, 8192, 8192)]}


def count_flops(job: Job) -> int:
    """Two for each multiply-add of the matrix products, with nothing computed twice."""
    with torch.device("meta"):
        model, image = job.swin(attn_backend="sdpa"), torch.empty(job.workload.shape)
    with FlopCounterMode(display=False) as counter:
        outputs = model(image)
        if job.workload.training:
            torch.autograd.backward(outputs, [output.detach() for output in outputs])
    return counter.get_total_flops()


def product_speeds(job: Job) -> dict[str, float]:
    """The best FLOP/s seen from each of the libraries through which torch multiplies matrices."""
    device = torch.device(job.plan.device)
    speeds: dict[str, float] = {}
    for rows, inner, columns in _SHAPES[device.type]:
        x, weight = (
            torch.rand(count, inner, device=device).to(getattr(torch, job.plan.dtype))
            for count in (rows, columns)
        )
        for library, multiply in _products(x, weight):
            multiply()
            seconds = min(time_calls(multiply, job, job.plan.min_seconds / 4))
            speeds[library] = max(speeds.get(library, 0), 2 * rows * inner * columns / seconds)
    return speeds


def _products(x: Tensor, weight: Tensor) -> list[tuple[str, Callable[[], object]]]:
    plain = partial(torch.mm, x, weight.t(), out=x.new_empty(len(x), len(weight)))
    if x.is_cuda or x.dtype != torch.float32:  # in half precision, torch picks oneDNN by itself
        return [("cuBLAS" if x.is_cuda else "torch.mm", plain)]
    products: list[tuple[str, Callable[[], object]]] = [
        ("MKL" if torch.backends.mkl.is_available() else "BLAS", plain)
    ]
    # In float32 it does not, although on AMD processors oneDNN can be twice as fast as MKL.
    if torch.backends.mkldnn.is_available():
        products.append(("oneDNN", partial(F.linear, x.to_mkldnn(), weight.to_mkldnn())))
        try:  # with the weights packed beforehand, as torch.compile does; these are private
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
            linear = partial(torch.ops.mkldnn._linear_pointwise, x, packed, None, "none", [], "")
            linear()
        except (AttributeError, RuntimeError):
            return products
        products.append(("oneDNN", linear))
    return products
