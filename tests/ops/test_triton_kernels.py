"""The Triton kernels against the reference: on a GPU, or else in Triton's interpreter.

The interpreter must be chosen before Triton is imported, so without a GPU ``test_triton.py`` runs
this file in a process of its own. By hand: ``TRITON_INTERPRET=1 pytest`` this file.
"""

import os
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmswin import SwinTransformer, SwinTransformerV2
from mmswin.errors import BackendError
from mmswin.ops import WindowGeometry, reference
from mmswin.ops.backends import triton as backend
from mmswin.ops.backends.triton.layout import Layout
from mmswin.ops.call import AttentionCall
from tests.helpers import assert_all_close, randomise

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
if not (INTERPRETED or torch.cuda.is_available()):
    pytest.skip("no GPU: test_triton.py runs these in the interpreter", allow_module_level=True)
triton = pytest.importorskip("triton")
tl = triton.language
launch = pytest.importorskip("mmswin.ops.backends.triton.launch")
tiles = pytest.importorskip("mmswin.ops.backends.triton.tiles")
on_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


def make_call(size, heads, head_dims, geometry, scale=0.3, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    (rows, columns), channels = geometry.window, 3 * heads * head_dims
    qkv, table, pad_value = (
        torch.randn(shape, generator=generator).to(DEVICE, kind).requires_grad_()
        for shape, kind in (
            ((*size, channels), dtype),
            (((2 * rows - 1) * (2 * columns - 1), heads), torch.float32),
            ((channels,), dtype),
        )
    )
    return AttentionCall(qkv, table, geometry, pad_value, scale, 0.0)


def results(run, call):
    """The output and the three gradients."""
    output = run(call)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    inputs = (call.qkv, call.bias_table, call.pad_value)
    return [output, *torch.autograd.grad(output, inputs, upstream.to(output))]


def exact_results(call):
    wide = {name: getattr(call, name).double() for name in ("qkv", "bias_table", "pad_value")}
    return results(reference.run, call._replace(**wide))


def assert_matches_reference(call):
    assert backend.refusal(call) is None
    assert_all_close([x.double() for x in results(backend.run, call)], exact_results(call))


def relative_error(call):
    """The largest error in any result, as a share of that result's largest value."""
    pairs = zip(results(backend.run, call), exact_results(call), strict=True)
    return torch.stack(
        [(ours - exact).abs().max() / exact.abs().max() for ours, exact in pairs]
    ).max()


@st.composite
def calls(draw):
    # The interpreter takes a tenth of a second over each pair of blocks, so it gets few of them.
    rows = draw(st.integers(1, 24))
    columns = draw(st.integers(1, min(24, 96 // rows) if INTERPRETED else 24))
    window = draw(st.permutations([rows, columns]))
    shift = tuple(draw(st.integers(0, side - 1)) for side in window)
    head_dims = draw(st.integers(1, 128))
    geometry = WindowGeometry(tuple(window), shift, draw(st.booleans()))
    room = 8 // Layout.of(geometry, head_dims, torch.float32).blocks ** 2 if INTERPRETED else 200
    counts = {}
    for name in draw(st.permutations(["batch", "heads", "down", "across"])):
        counts[name] = draw(st.integers(1, max(min(room, 4), 1)))
        room //= counts[name]
    height = counts["down"] * window[0] - draw(st.integers(0, window[0] - 1))
    width = counts["across"] * window[1] - draw(st.integers(0, window[1] - 1))
    scale = draw(st.floats(0.2, 2)) * head_dims**-0.5
    size = (counts["batch"], height, width)
    return make_call(
        size, counts["heads"], head_dims, geometry, scale, seed=draw(st.integers(0, 999))
    )


@settings(max_examples=12 if INTERPRETED else 60)
@example(make_call((2, 9, 8), 2, 32, WindowGeometry((7, 7), (3, 3))), 16)
@example(make_call((1, 10, 7), 2, 5, WindowGeometry((9, 8), (4, 7))), 1)
@example(make_call((1, 2, 3), 1, 16, WindowGeometry((7, 7), (5, 6), True)), 1)
@example(make_call((1, 1, 1), 1, 1, WindowGeometry((1, 1))), 1)
@given(calls(), st.integers(1, 16))
def test_output_and_gradients(call, pair_programs):
    with mock.patch.object(launch, "PAIR_PROGRAMS", pair_programs):
        assert_matches_reference(call)


def test_the_largest_window():
    assert_matches_reference(make_call((1, 23, 22), 1, 8, WindowGeometry((24, 24), (12, 5))))


def test_the_widest_head():
    assert_matches_reference(make_call((1, 4, 5), 1, 128, WindowGeometry((5, 5), (2, 2)), 0.1))


@pytest.fixture
def bfloat16_products(monkeypatch):
    """The interpreter keeps bfloat16 as 16-bit integers, and would multiply those."""
    if INTERPRETED:
        from triton.runtime.interpreter import InterpreterBuilder

        dot = InterpreterBuilder.create_dot

        def widening_dot(self, left, right, *rest):
            return dot(self, *(self.cast_impl(x, tl.float32) for x in (left, right)), *rest)

        monkeypatch.setattr(InterpreterBuilder, "create_dot", widening_dot)


@pytest.mark.parametrize("window", [(7, 7), (9, 8)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_off_by_rounding_alone(dtype, window, bfloat16_products):
    call = make_call((1, 6, 10), 1, 16, WindowGeometry(window, (3, 2)), dtype=dtype)
    assert backend.run(call).dtype == dtype
    assert relative_error(call) < 3 * torch.finfo(dtype).eps


def test_logits_beyond_float16_stay_finite():
    call = make_call((1, 6, 6), 1, 32, WindowGeometry((7, 7), (3, 3)), dtype=torch.float16)
    call.qkv.detach()[..., :64] *= 300
    ours = results(backend.run, call)
    assert all(result.isfinite().all() for result in ours)
    assert_all_close([ours[0].double()], exact_results(call)[:1], 1e-2)


def test_the_shift_mask_is_finite_as_in_the_reference():
    call = make_call((1, 4, 4), 1, 4, WindowGeometry((4, 4), (2, 2)))
    call.bias_table.detach()[::2] += 100
    assert_matches_reference(call)


def test_a_bias_of_minus_infinity_may_rule_out_whole_blocks():
    call = make_call((1, 9, 9), 1, 4, WindowGeometry((9, 9)))
    call.bias_table.detach().view(17, 17)[9:] = -torch.inf
    assert_matches_reference(call)


def test_inputs_and_upstream_gradient_of_any_strides():
    call = make_call((1, 5, 3), 2, 4, WindowGeometry((3, 3), (1, 2)))
    call = call._replace(
        qkv=call.qkv.transpose(1, 2),
        bias_table=call.bias_table.t().contiguous().t().double(),
        pad_value=call.pad_value[:1].expand(24),
    )
    assert_matches_reference(call)
    ours, theirs = (torch.autograd.grad(b.run(call).sum(), call.qkv) for b in (backend, reference))
    assert_all_close(ours, theirs)


@pytest.mark.parametrize("window", [(7, 7), (12, 12)])
def test_an_empty_batch(window):
    assert_matches_reference(make_call((0, 5, 9), 2, 8, WindowGeometry(window, (3, 3))))


def test_no_scores_are_kept_for_the_backward_pass():
    call = make_call((1, 8, 8), 1, 4, WindowGeometry((8, 8)))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        output = backend.run(call)
    given = sum(x.numel() for x in (call.qkv, call.bias_table, call.pad_value, output))
    assert sum(saved) == given + 64  # one number for each token and head


def test_a_second_derivative_is_refused():
    call = make_call((1, 2, 2), 1, 4, WindowGeometry((2, 2)))
    (gradient,) = torch.autograd.grad(backend.run(call).sum(), call.qkv, create_graph=True)
    with pytest.raises(BackendError, match="no second derivative"):
        gradient.sum().backward()


@triton.jit
def _copy_last_window(source, target, skipped, height, width, window, L: tl.constexpr):
    sizes = (height, width, 1, 0, 0)
    spot = tiles.locate(window, 0, sizes, L)
    tile = tiles.load_qkv(source - skipped * 48, source, 2, 0, spot, sizes, L)
    tiles.store_qkv(target - skipped * 48, target, 2, tile, 0, spot, sizes, L)
    tile = tiles.load_output(source - skipped * 16, 0, spot, sizes, L)
    tiles.store_qkv(target - skipped * 48, target, 0, tile, 0, spot, sizes, L)


def test_addresses_beyond_32_bits():
    """The last 16 tokens of a batch of 2**34, which alone are given memory."""
    layout = Layout.of(WindowGeometry((1, 16)), 16, torch.float32)
    source, target = torch.randn(16, 48, device=DEVICE), torch.zeros(16, 48, device=DEVICE)
    _copy_last_window[(1,)](source, target, 2**34 - 16, 2**16, 2**16, 2**30 - 1, layout)
    assert torch.equal(target[:, 32:], source[:, 32:])
    assert torch.equal(target[:, :16], source.view(48, 16)[:16])


def test_the_operator_keeps_torchs_contracts():
    call = make_call((1, 2, 3), 1, 4, WindowGeometry((3, 3), (1, 1)))
    arguments = (call.qkv, call.bias_table, call.pad_value, *call.geometry, call.scale)
    verdicts = torch.library.opcheck(torch.ops.mmswin.triton_attention, arguments)
    assert set(verdicts.values()) == {"SUCCESS"}


def backbones(kind):
    options = {"embed_dims": 8, "depths": (2,), "num_heads": (1,), "window_size": 3}
    return [
        randomise(kind(**options, drop_path_rate=0.0, attn_backend=name)).to(DEVICE)
        for name in ("triton", "reference")
    ]


def model_results(model, image):
    (output,) = model(image)
    return [output, *torch.autograd.grad(output.sin().mean(), list(model.parameters()))]


@pytest.mark.parametrize("kind", [SwinTransformer, SwinTransformerV2])
def test_a_backbone(kind):
    image = torch.randn(1, 3, 10, 18, device=DEVICE)
    assert_all_close(*(model_results(model, image) for model in backbones(kind)))


def test_torch_compile_has_no_graph_break():
    def attend(call):
        assert backend.refusal(call) is None
        return backend.run(call)

    compiled = torch.compile(
        attend, fullgraph=True, backend="aot_eager" if INTERPRETED else "inductor"
    )
    for size in ((1, 2, 2), (1, 3, 4)):  # the second makes the sizes symbolic
        call = make_call(size, 1, 4, WindowGeometry((3, 3), (1, 1)))
        assert_all_close(results(compiled, call), results(reference.run, call))


@on_gpu
def test_results_repeat_exactly():
    call = make_call((2, 200, 304), 3, 32, WindowGeometry((7, 7), (3, 3)), dtype=torch.float16)
    assert_all_close(results(backend.run, call), results(backend.run, call), 0)


@on_gpu
def test_tf32_is_used_only_where_allowed():
    call = make_call((2, 20, 20), 3, 32, WindowGeometry((7, 7), (3, 3)))
    assert relative_error(call) < 1e-5
    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-5 < relative_error(call) < 1e-2
    finally:
        torch.set_float32_matmul_precision("highest")


@on_gpu
def test_a_batch_beyond_32_bits_and_65535_windows():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of GPU memory")
    image = make_call((1, 200, 304), 3, 32, WindowGeometry((7, 7), (3, 3)), dtype=torch.float16)

    def last_of(batch):
        qkv = image.qkv.repeat(batch, 1, 1, 1)
        output = backend.run(image._replace(qkv=qkv))
        return output[-1].clone(), torch.autograd.grad(output, qkv, output.detach())[0][-1].clone()

    assert_all_close(last_of(2**31 // image.qkv.numel() + 2), last_of(1), 0)
