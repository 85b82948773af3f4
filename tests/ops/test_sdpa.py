"""The SDPA back end: the reference's results, from calls that CUDA's fused kernel accepts."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from mmswin.ops import WindowGeometry, window_attention
from mmswin.ops.backends import sdpa
from tests.helpers import assert_all_close


@st.composite
def geometries(draw):
    window = draw(st.tuples(st.integers(1, 12), st.integers(1, 12)))
    shift = tuple(draw(st.integers(0, side - 1)) for side in window)
    return WindowGeometry(window, shift, draw(st.booleans()))


sizes = st.tuples(st.integers(0, 3), st.integers(1, 30), st.integers(1, 30))
SWIN = WindowGeometry((7, 7), (3, 3))


def inputs(size, heads, head_dims, geometry, **options):
    (rows, columns), channels = geometry.window, 3 * heads * head_dims
    qkv = torch.randn(*size, channels, requires_grad=True, **options)
    table = torch.randn((2 * rows - 1) * (2 * columns - 1), heads, device=qkv.device)
    return qkv, table.requires_grad_(), torch.randn(channels, requires_grad=True, **options)


def results(backend, geometry, qkv, table, pad_value):
    output = window_attention(qkv, table, geometry, pad_value=pad_value, backend=backend)
    wanted = [tensor for tensor in (qkv, table, pad_value) if tensor.requires_grad]
    gradients = torch.autograd.grad(output.sin().sum() / 4, wanted, allow_unused=True)
    return [
        output,
        *(torch.zeros_like(x) if g is None else g for x, g in zip(wanted, gradients, strict=True)),
    ]


@given(
    sizes,
    st.integers(1, 3),
    st.integers(1, 20),
    geometries(),
    st.integers(1, 40),
    st.sampled_from([(), (0,), (1,), (0, 2), (1, 2)]),
)
def test_output_and_gradients(size, heads, head_dims, geometry, max_windows, frozen):
    tensors = inputs(size, heads, head_dims, geometry)
    for index in frozen:
        tensors[index].requires_grad_(False)
    with mock.patch.object(sdpa, "_MAX_WINDOWS", max_windows):
        ours = results("sdpa", geometry, *tensors)
    assert_all_close(ours, results("reference", geometry, *tensors))


@pytest.mark.parametrize("trains_bias", [True, False])
def test_dropout_drops_weights_and_keeps_their_mean(trains_bias):
    qkv, table = torch.ones(64, 2, 2, 24), torch.zeros(9, 1, requires_grad=trains_bias)
    output = window_attention(qkv, table, WindowGeometry((2, 2)), dropout_p=0.5, backend="sdpa")
    assert set(output.unique().tolist()) == {0, 0.5, 1, 1.5, 2}
    assert output.mean().item() == pytest.approx(1, abs=0.1)


def assert_fused_kernel_accepts(query, key, value, mask, *_, **__):
    """The conditions in torch's sdp_utils_cpp.h and mem_eff_attention/kernel_{for,back}ward.h."""
    windows, heads, tokens, head_dims = query.shape
    assert 1 <= windows <= 65_535
    assert mask.shape == (1, heads, tokens, tokens)
    assert head_dims * query.element_size() % 16 == 0
    for tensor in (query, key, value, mask):
        assert tensor.dtype == query.dtype
        assert tensor.stride(3) == 1
        for step in (tensor.storage_offset(), *tensor.stride()[:3]):
            assert step * tensor.element_size() % 16 == 0
    assert query.requires_grad or not mask.requires_grad
    return torch.empty_like(query)


@example((60, 200, 304), 3, 32, SWIN, torch.float16, False)
@example((1, 7, 7), 3, 32, SWIN, torch.float16, True)
@given(
    sizes,
    st.integers(1, 3),
    st.integers(1, 40),
    geometries(),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
    st.booleans(),
)
def test_every_call_suits_cudas_fused_kernel(size, heads, head_dims, geometry, dtype, only_bias):
    qkv, table, pad_value = inputs(size, heads, head_dims, geometry, dtype=dtype, device="meta")
    if only_bias:
        qkv, pad_value = qkv.detach(), pad_value.detach()
    with mock.patch.object(
        F, "scaled_dot_product_attention", side_effect=assert_fused_kernel_accepts
    ) as kernel:
        window_attention(qkv, table, geometry, pad_value=pad_value, backend="sdpa")
    assert kernel.called == (size[0] > 0)


def test_inference_on_the_cpu_is_fused():
    attention = pytest.importorskip(
        "torch.nn.attention", reason="fused with a bias since torch 2.3"
    )
    qkv, table, _ = inputs((2, 9, 16), 3, 32, SWIN)
    with torch.no_grad(), attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION):
        ours = window_attention(qkv, table, SWIN, backend="sdpa")
    assert_all_close([ours], [window_attention(qkv, table, SWIN, backend="reference")])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@given(sizes, st.integers(1, 3), st.integers(1, 40), geometries(), st.booleans())
def test_the_fused_kernel_alone_gives_the_reference_on_a_gpu(
    size, heads, head_dims, geometry, only_bias
):
    attention = pytest.importorskip("torch.nn.attention")
    qkv, table, pad_value = inputs(size, heads, head_dims, geometry, device="cuda")
    if only_bias:
        qkv, pad_value = qkv.detach(), pad_value.detach()
    with attention.sdpa_kernel(attention.SDPBackend.EFFICIENT_ATTENTION):
        ours = results("sdpa", geometry, qkv, table, pad_value)
    assert_all_close(ours, results("reference", geometry, qkv, table, pad_value))
