"""The native attention kernel, against the reference back end in float64."""

from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from mmswin.errors import BackendError
from mmswin.ops import WindowGeometry, window_attention
from tests.helpers import assert_all_close
from tests.native import (
    each_variant,
    geometries,
    needs_kernels,
    output_and_gradients,
    random_tensors,
    using,
)

pytestmark = needs_kernels
SHIFTED = WindowGeometry((7, 7), (3, 3))


def inputs(geometry=SHIFTED, size=(2, 9, 16), heads=2, dims=8):
    offsets = (2 * geometry.window[0] - 1) * (2 * geometry.window[1] - 1)
    return random_tensors((*size, 3 * heads * dims), (offsets, heads), (3 * heads * dims,))


def attend(qkv, table, pad_value, geometry=SHIFTED, backend="cpu", **options):
    return window_attention(qkv, table, geometry, pad_value=pad_value, backend=backend, **options)


def assert_equals_reference(tensors, trainable=None, **options):
    reference = partial(attend, backend="reference", **options)
    assert_all_close(
        output_and_gradients(partial(attend, **options), tensors, torch.float32, trainable),
        output_and_gradients(reference, tensors, torch.float64, trainable),
    )


@each_variant
@example(WindowGeometry((24, 24), (12, 12)), (1, 25, 24), 1, 128, 2)
@example(WindowGeometry((7, 7), (6, 5), True), (1, 2, 1), 1, 1, 1)
@example(WindowGeometry((2, 2), (1, 1)), (3, 30, 29), 3, 32, 3)
@given(
    geometries(),
    st.tuples(st.integers(1, 2), st.integers(1, 30), st.integers(1, 30)),
    st.integers(1, 3),
    st.sampled_from([16, 32]) | st.integers(1, 128),
    st.integers(1, 3),
)
def test_any_geometry(variant, geometry, size, heads, dims, threads):
    with using(variant, threads=threads, openmp=False):
        assert_equals_reference(inputs(geometry, size, heads, dims), geometry=geometry)


@pytest.mark.parametrize("trained", range(3))
def test_one_gradient_alone(trained):
    assert_equals_reference(inputs(), [index == trained for index in range(3)])


@each_variant
def test_the_shift_mask_is_finite(variant):
    """Two tokens that the mask separates still attend to each other at logits above 100."""
    geometry = WindowGeometry((1, 2), (0, 1))
    qkv = torch.tensor([[[[1.0, 0.0, 0.0], [1.0, 101.0, 1.0]]]])
    with using(variant):
        out = attend(qkv, torch.zeros(3, 1), None, geometry)
    torch.testing.assert_close(out.flatten(), torch.tensor([torch.tensor(1.0).sigmoid(), 1]))


@each_variant
def test_logits_as_large_as_v2s(variant):
    qkv, table, pad_value = inputs(dims=32)
    by_head = qkv.view(2, 9, 16, 3, 2, 32)
    by_head[..., :2, :, :] = torch.nn.functional.normalize(by_head[..., :2, :, :], dim=-1)
    by_head[..., 0, :, :] = 100 * by_head[..., 1, :, :].roll(1, 2)
    with using(variant):
        assert_equals_reference([qkv, 16 * table.sigmoid(), pad_value / 6], scale=1.0)


@each_variant
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("channel", [0, 16, 32], ids=["query", "key", "value"])
def test_what_is_not_finite_spreads_as_in_the_reference(variant, poison, channel):
    tensors = inputs()
    tensors[0][1, 4, 5, channel] = poison
    with using(variant):
        ours = output_and_gradients(attend, tensors)
    expected = output_and_gradients(partial(attend, backend="reference"), tensors)
    assert not expected[0].isfinite().all()
    for actual, wanted in zip(ours[:2], expected[:2], strict=True):
        assert torch.equal(actual.isfinite(), wanted.isfinite())


@pytest.mark.parametrize(("threads", "openmp"), [(2, True), (5, False)])
def test_results_are_the_same_bits_at_any_thread_count(threads, openmp):
    tensors = inputs(size=(2, 40, 45))
    with using(threads=1):
        alone = output_and_gradients(attend, tensors)
    with using(threads=threads, openmp=openmp):
        assert_all_close(output_and_gradients(attend, tensors), alone, tolerance=0)


def test_strided_inputs():
    qkv, table, pad_value = inputs()
    qkv = qkv.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    assert_equals_reference([qkv, table.t().contiguous().t(), pad_value.repeat_interleave(2)[::2]])


def test_an_empty_batch():
    out, grad_qkv, grad_table, grad_pad = output_and_gradients(attend, inputs(size=(0, 9, 16)))
    assert (out.shape, grad_qkv.shape) == ((0, 9, 16, 16), (0, 9, 16, 48))
    assert not grad_table.any()
    assert not grad_pad.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(dtype):
    tensors = [tensor.to(dtype) for tensor in inputs()]
    assert torch.equal(attend(*tensors), attend(*(t.float() for t in tensors)).to(dtype))
    expected = output_and_gradients(attend, tensors)
    assert_all_close(output_and_gradients(attend, tensors, dtype), expected, tolerance=0.03)


def test_only_the_inputs_are_kept_for_backward():
    tensors, kept = [tensor.requires_grad_() for tensor in inputs()], []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        attend(*tensors)
    assert sum(tensor.numel() for tensor in kept) == sum(tensor.numel() for tensor in tensors)


def test_second_derivatives():
    def penalty(qkv, table, bias, backend):
        # As in a layer, the padding's value also feeds qkv.
        out = attend(qkv + bias, table, bias, backend=backend)
        gradients = torch.autograd.grad(out.sin().mean(), (qkv, bias), create_graph=True)
        return sum(gradient.square().sum() for gradient in gradients)[None] * 1000

    assert_all_close(
        output_and_gradients(partial(penalty, backend="cpu"), inputs()),
        output_and_gradients(partial(penalty, backend="reference"), inputs(), torch.float64),
    )


def test_flop_counters_see_both_passes():
    with FlopCounterMode(display=False) as counter:
        output_and_gradients(attend, inputs())
    windows, products = 2 * 2 * 3, 2 + 4
    assert counter.get_total_flops() == windows * products * 2 * 49 * 49 * 16


def test_auto_picks_it():
    with torch.profiler.profile() as profile:
        attend(*inputs(), backend="auto")
    assert "mmswin::attention" in {event.name for event in profile.events()}


def test_refusals_give_their_reason():
    tensors = inputs()
    with pytest.raises(BackendError, match="float64"):
        attend(*(tensor.double() for tensor in tensors))
    with pytest.raises(BackendError, match="attn_drop_rate=0"):
        attend(*tensors, dropout_p=0.1)
    with pytest.raises(BackendError, match="on meta"):
        attend(*(tensor.to("meta") for tensor in tensors))
    with pytest.raises(BackendError, match=r"torch\.func"):
        torch.func.grad(lambda qkv: attend(qkv, *tensors[1:]).sum())(tensors[0])
