"""The attention operator on a real GPU. Needs only torch and pytest, under `--noconftest`."""

import pytest
import torch

from mmswin.ops import WindowGeometry, backend_refusals, window_attention

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DEVICE = "cuda"
SWIN = WindowGeometry((7, 7), (3, 3))
CASES = {
    "unshifted": ((2, 14, 21), 3, 32, WindowGeometry((7, 7))),
    "shifted and padded": ((2, 25, 38), 3, 32, SWIN),
    "under a window": ((1, 3, 5), 2, 32, SWIN),
    "as in timm": ((1, 9, 20), 2, 32, SWIN._replace(pad_after_shift=True)),
    "a large window": ((1, 30, 13), 4, 32, WindowGeometry((12, 12), (6, 6))),
    "odd heads": ((3, 10, 7), 1, 5, WindowGeometry((4, 3), (1, 2))),
}
# As a share of each result's largest value: some thirty roundings in half precision.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2**-6, torch.bfloat16: 2**-3}


@pytest.fixture(params=["sdpa", "triton"])
def backend(request):
    if refusal := backend_refusals(DEVICE)[request.param]:
        pytest.skip(refusal)
    return request.param


def inputs(size, heads, head_dims, geometry, dtype=torch.float16):
    generator = torch.Generator().manual_seed(0)
    (rows, columns), channels = geometry.window, 3 * heads * head_dims
    shapes = [(*size, channels), ((2 * rows - 1) * (2 * columns - 1), heads), (channels,)]
    return [
        torch.randn(shape, generator=generator).to(DEVICE, kind).requires_grad_()
        for shape, kind in zip(shapes, (dtype, torch.float32, dtype), strict=True)
    ]


def results(backend, geometry, qkv, table, pad_value):
    output = window_attention(qkv, table, geometry, pad_value=pad_value, backend=backend)
    loss = output.double().sin().sum() + 0 * pad_value.sum()
    return [output, *torch.autograd.grad(loss, (qkv, table, pad_value))]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients_are_the_references(backend, case, dtype):
    if dtype == torch.bfloat16 and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU only emulates bfloat16")
    geometry, given = CASES[case][-1], inputs(*CASES[case], dtype)
    exact = results("reference", geometry, *(each.double() for each in given))
    for ours, theirs in zip(results(backend, geometry, *given), exact, strict=True):
        assert (ours - theirs).abs().max() <= TOLERANCES[dtype] * theirs.abs().max()


def test_the_host_never_waits_at_a_new_size(backend):
    results(backend, SWIN, *inputs((1, 8, 8), 3, 32, SWIN))
    given = inputs((2, 31, 47), 3, 32, SWIN)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = results(backend, SWIN, *given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(each.isfinite().all() for each in found)


@pytest.mark.parametrize("training", [False, True])
def test_sdpa_runs_the_memory_efficient_kernel(training):
    qkv, table, _ = inputs((2, 25, 38), 3, 32, SWIN)
    with torch.set_grad_enabled(training), torch.autograd.profiler.profile() as profile:
        window_attention(qkv, table, SWIN, backend="sdpa")
    names = {event.name for event in profile.function_events}
    kernels = {name for name in names if name.startswith("aten::_scaled_dot_product")}
    assert kernels == {"aten::_scaled_dot_product_efficient_attention"}
