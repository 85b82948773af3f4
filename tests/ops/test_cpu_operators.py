"""The native operators of the block, against torch's own in float64."""

import itertools
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from mmswin.errors import ArgumentError
from mmswin.ops import WindowGeometry, native, window_attention
from mmswin.ops.cosine import normalise_heads
from mmswin.ops.native import chunks, fourier, kernels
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
EPS = 1e-3

maps = st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20))
widths = st.sampled_from([16, 48]) | st.integers(1, 70)
# Which tensors train, tokens per chunk, and threads.
conditions = st.tuples(
    st.just([True] * 8) | st.lists(st.booleans(), min_size=8, max_size=8),
    st.integers(7, 300),
    st.integers(1, 3),
)


def linear(inputs, outputs, biased=True, seed=0):
    weight, bias = random_tensors((outputs, inputs), (outputs,), seed=seed)
    return [weight / inputs**0.5, bias if biased else None]


def norm(channels, present=True):
    weight, bias = random_tensors((channels,), (channels,), seed=5)
    return [1 + weight / 5, bias / 2] if present else [None, None]


def normed(x, weight, bias):
    return x if weight is None else F.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def depth_scale(batch, dropping):
    return torch.tensor([1.25, 0, 0.5])[:batch] if dropping else None


def residual(x, branch, scale):
    return x + (branch if scale is None else torch.einsum("b...,b->b...", branch, scale.to(x)))


# Each case is (native function, the same from torch's operators, tensors).


def feed_forward_case(size=(2, 5, 9), dims=8, hidden=20, biased=True, branch=True, dropping=True):
    scale = depth_scale(size[0], dropping and branch)

    def expected(x, up, up_bias, down, down_bias, *affine):
        out = F.linear(F.gelu(F.linear(normed(x, *affine), up, up_bias)), down, down_bias)
        return residual(x, out, scale) if branch else out

    tensors = [*random_tensors((*size, dims), seed=2), *linear(dims, hidden, biased)]
    tensors += [*linear(hidden, dims, biased, seed=3), *norm(dims, branch)]
    return lambda *tensors: native.feed_forward(*tensors, scale, EPS), expected, tensors


def attention_branch_case(
    size=(2, 9, 5), geometry=None, heads=2, dims=4, biased=True, dropping=True
):
    geometry = geometry or WindowGeometry((3, 3), (1, 1))
    channels, scale = heads * dims, depth_scale(size[0], dropping)

    def expected(x, weight, bias, qkv_weight, qkv_bias, table, *proj):
        qkv = F.linear(normed(x, weight, bias), qkv_weight, qkv_bias)
        out = window_attention(
            qkv, table, geometry, pad_value=qkv_bias, scale=0.3, backend="reference"
        )
        return residual(x, F.linear(out, *proj), scale)

    offsets = (2 * geometry.window[0] - 1) * (2 * geometry.window[1] - 1)
    x, table = random_tensors((*size, channels), (offsets, heads), seed=2)
    tensors = [x, *norm(channels), *linear(channels, 3 * channels, biased), table]
    tensors += linear(channels, channels, biased, seed=3)
    return lambda *t: native.attention_branch(*t, scale, EPS, *geometry, 0.3), expected, tensors


def project_case(size=(2, 5, 9), dims=3, outputs=7, patch=(2, 2), normalised=True, planar=True):
    def expected(x, weight, bias, *affine):
        planes = F.pad(x.permute(0, 3, 1, 2), (0, patch[1] - 1, 0, patch[0] - 1))
        patches = F.unfold(planes, patch, stride=patch).mT.unflatten(
            1, (-(-size[1] // patch[0]), -1)
        )
        return F.linear(normed(patches, *affine), weight, bias)

    x, inputs = random_tensors((*size, dims), seed=2)[0], dims * patch[0] * patch[1]
    if planar:
        x = x.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    tensors = [x, *linear(inputs, outputs, not normalised), *norm(inputs, normalised)]
    return lambda *tensors: native.project(*tensors, EPS, patch), expected, tensors


def layer_norm_case(size=(2, 5, 9), dims=8, channels_first=True):
    def expected(*tensors):
        return normed(*tensors).movedim(3, 1 if channels_first else 3)

    tensors = [3 + random_tensors((*size, dims))[0], *norm(dims)]
    return lambda *tensors: native.layer_norm(*tensors, EPS, channels_first), expected, tensors


def cosine_case(size=(2, 5, 9), heads=2, dims=4):
    return native.cosine, normalise_heads, random_tensors((*size, 3 * heads * dims), (heads,))


each_case = pytest.mark.parametrize(
    "case", [feed_forward_case, attention_branch_case, project_case, layer_norm_case, cosine_case]
)


def small_chunks(tokens):
    return mock.patch.multiple(chunks, ELEMENTS=0, MIN_TOKENS=tokens)


def check(variant, condition, case):
    (trainable, tokens, threads), (function, expected, tensors) = condition, case
    with using(variant, threads=threads, openmp=False), small_chunks(tokens):
        actual = output_and_gradients(function, tensors, torch.float32, trainable)
        with torch.inference_mode():
            assert torch.equal(function(*tensors), actual[0])
    assert_all_close(actual, output_and_gradients(expected, tensors, torch.float64, trainable))


@each_variant
@given(conditions, maps, widths, widths, st.booleans(), st.booleans(), st.booleans())
def test_feed_forward(variant, condition, size, dims, hidden, biased, branch, dropping):
    check(variant, condition, feed_forward_case(size, dims, hidden, biased, branch, dropping))


@each_variant
@given(
    conditions,
    maps,
    geometries(8),
    st.integers(1, 3),
    st.integers(1, 20),
    st.booleans(),
    st.booleans(),
)
def test_attention_branch(variant, condition, size, geometry, heads, dims, biased, dropping):
    check(variant, condition, attention_branch_case(size, geometry, heads, dims, biased, dropping))


@pytest.mark.parametrize("pad_after_shift", [False, True])
@pytest.mark.parametrize("tokens", [3, 18])
def test_bands_at_every_height_and_shift(pad_after_shift, tokens):
    for height in range(1, 14):
        for shift in range(3):
            geometry = WindowGeometry((3, 2), (shift, 1), pad_after_shift)
            check(None, (None, tokens, 1), attention_branch_case((2, height, 3), geometry))


@each_variant
@example((None, 50, 2), (2, 9, 9), 16, 16, (1, 1), False, False)
@given(
    conditions,
    maps,
    st.integers(1, 20),
    widths,
    st.tuples(*2 * [st.integers(1, 4)]),
    st.booleans(),
    st.booleans(),
)
def test_project(variant, condition, size, dims, outputs, patch, normalised, planar):
    check(variant, condition, project_case(size, dims, outputs, patch, normalised, planar))


@each_variant
@example((None, 1, 2), (2, 70, 70), 8, True)
@given(conditions, maps, widths, st.booleans())
def test_layer_norm(variant, condition, size, dims, channels_first):
    check(variant, condition, layer_norm_case(size, dims, channels_first))


@each_variant
@given(conditions, maps, st.integers(1, 3), st.integers(3, 40))
def test_cosine(variant, condition, size, heads, dims):
    check(variant, condition, cosine_case(size, heads, dims))


def test_cosine_of_vectors_too_short_to_normalise():
    function, expected, (qkv, scale) = cosine_case()
    qkv[0], qkv[1] = 0, qkv[1] * 1e-14
    torch.testing.assert_close(
        output_and_gradients(function, [qkv, scale]), output_and_gradients(expected, [qkv, scale])
    )


@each_variant
@example((200, 400, 800), (True, False), (True, True, True), 3)
@example((97, 193, 385), (False, True), (True, True, True), 2)
@given(
    st.tuples(*3 * [st.integers(1, 20) | st.integers(1, 450)]),
    st.tuples(st.booleans(), st.booleans()),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.integers(1, 9),
)
def test_matmul(variant, sizes, transposed, extras, threads):
    rows, columns, depth = sizes
    *operands, bias, row_scale, addend = random_tensors(
        (rows, depth), (depth, columns), (columns,), (rows,), (rows, columns)
    )
    left, right = (
        matrix.t().contiguous().t() / depth**0.25 if flip else matrix / depth**0.25
        for matrix, flip in zip(operands, transposed, strict=True)
    )
    expected, options = left.double() @ right.double(), {}
    out, activated = (torch.full((rows, columns), torch.nan) for _ in range(2))
    if extras[0]:
        expected, options["bias"] = expected + bias, bias
    if extras[1]:
        expected, options["row_scale"] = expected * row_scale[:, None], row_scale
    if extras[2]:
        expected, options["addend"] = expected + addend, out.copy_(addend)
    with using(variant, threads=threads, openmp=False):
        kernels.matmul(left, right, out, activated=activated, **options)
    assert_all_close([out, activated], [expected.float(), F.gelu(expected).float()], 2e-5)


@each_variant
def test_gelu_is_exact_to_float32(variant):
    special = torch.tensor([0, 1e-30, -1e-30, 1e30, -1e30, torch.nan])
    x = torch.cat([torch.linspace(-15, 15, 100_001), special])
    exact = x.double().requires_grad_()
    F.gelu(exact).sum().backward()
    out, again, slope = torch.empty_like(x), torch.empty_like(x), torch.ones_like(x)
    with using(variant):
        kernels.gelu(x, out)
        kernels.gelu_backward(x, slope, again)
    for actual, expected in ((out, F.gelu(exact)), (again, F.gelu(exact)), (slope, exact.grad)):
        torch.testing.assert_close(actual, expected.float(), atol=4e-7, rtol=3e-7, equal_nan=True)


@each_variant
@each_case
def test_nan_spreads_as_in_torch(variant, case):
    function, expected, tensors = case()
    tensors[0][1, 2, 3, 1] = torch.nan  # in the image that stochastic depth drops
    with using(variant):
        assert function(*tensors).isnan().any()
        assert torch.equal(function(*tensors).isnan(), expected(*tensors).isnan())


@each_case
def test_results_are_the_same_bits_at_any_thread_count(case):
    function, _, tensors = case(size=(2, 70, 75))
    with using(threads=1):
        alone = output_and_gradients(function, tensors)
    with using(threads=5, openmp=False):
        assert_all_close(output_and_gradients(function, tensors), alone, tolerance=0)


@each_case
def test_second_derivatives(case):
    def penalty(function, x, *parameters):
        (gradient,) = torch.autograd.grad(
            function(x, *parameters).sin().sum(), x, create_graph=True
        )
        return gradient / 10

    function, expected, tensors = case()
    assert_all_close(
        output_and_gradients(partial(penalty, function), tensors),
        output_and_gradients(partial(penalty, expected), tensors, torch.float64),
    )


@pytest.mark.parametrize(
    ("case", "forward"),
    [
        (feed_forward_case, 2 * 90 * 2 * 8 * 20),
        (attention_branch_case, 2 * 90 * 4 * 8 * 8 + 12 * 2 * 2 * 9 * 9 * 8),
        (project_case, 2 * 30 * 12 * 7),
    ],
)
def test_flop_counters_see_both_passes(case, forward):
    function, _, tensors = case()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        function(*tensors)
    assert counter.get_total_flops() == forward
    with FlopCounterMode(display=False) as counter:
        output_and_gradients(function, tensors)
    assert counter.get_total_flops() == 3 * forward


@each_case
def test_every_tensor_is_checked_before_native_code_reads_it(case):
    function, _, tensors = case()
    for index, tensor in enumerate(tensors):
        if tensor is None:
            continue
        freed = tensor.clone()
        freed.untyped_storage().resize_(0)
        wrong = [
            tensor.double(),
            tensor[..., :-1].clone() if tensor.shape[-1] > 2 else tensor[None],
        ]
        for bad in (*wrong, freed):
            # torch itself refuses to take a view of a tensor whose storage was freed.
            with pytest.raises(
                (ArgumentError, RuntimeError), match=r"must|no data|storage of size 0"
            ):
                function(*tensors[:index], bad, *tensors[index + 1 :])


def test_kernels_refuse_strides_and_ranges_that_they_cannot_take():
    square, x = torch.ones(4, 4), torch.ones(1, 4, 4, 1)
    with pytest.raises(ArgumentError, match="strides"):
        kernels.matmul(torch.ones(4, 8)[:, ::2], square, torch.empty(4, 4))
    with pytest.raises(ArgumentError, match="strides"):
        kernels.gelu(square, torch.empty(4).expand(4, 4))
    with pytest.raises(ArgumentError, match="no 4 patches"):
        kernels.gather_patches(x, (2, 2), 1, square)
    with pytest.raises(ArgumentError, match="shift"):
        native.attention(
            torch.ones(1, 4, 4, 3), torch.ones(9, 1), torch.ones(3), (2, 2), (2, 0), False, 1.0
        )


@each_variant
@given(
    size=st.sampled_from([2, 4, 8]),
    grid=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9)),
    widths=st.lists(st.integers(1, 19), min_size=2, max_size=3),
    joint=st.none() | st.booleans(),
    flags=st.tuples(*4 * [st.booleans()]),
    threads=st.integers(1, 3),
)
def test_fourier_layers(variant, size, grid, widths, joint, flags, threads):
    has_bias, has_residual, framed_source, framed_target = flags
    torch.manual_seed(sum(widths))
    x, transform = torch.randn(*grid, size, widths[0]), torch.randn(size, size) / size**0.5
    entries = torch.randint(-1, 3, (size, size)).maximum(torch.eye(size).long() - 1)
    layers = [
        fourier.Layer(
            torch.randn(3, o, i) / (size * i) ** 0.5, torch.randn(o) if has_bias else None
        )
        for i, o in itertools.pairwise(widths)
    ]
    norm = None if joint is None else fourier.Norm(*torch.randn(2, widths[0]), 0.1, joint)
    places = [
        fourier.Place(int(at), g % 2 == 1, g % 3 == 0) for g, at in enumerate(torch.randperm(size))
    ]

    def laid_out(y, framed):
        if not framed:
            return y.flatten(3)
        return torch.cat(
            [
                y[..., places.index(place), :].flip([1] * place[1] + [2] * place[2])
                for place in sorted(places)
            ]
        )

    y = x
    if norm:
        y = (
            torch.layer_norm(y, y.shape[3 if joint else 4 :], eps=norm.eps) * norm.weight
            + norm.bias
        )
    for number, (matrices, bias) in enumerate(layers):
        blocks = matrices[entries] * (entries >= 0)[..., None, None]
        y = torch.nn.functional.gelu(y) if number else y
        y = transform.T @ torch.einsum("aboi,...bi->...ao", blocks, transform @ y)
        y = y if bias is None else y + bias
    expected = laid_out(y, framed_target)
    residual = torch.randn_like(expected) if has_residual else None
    with using(variant, threads=threads):
        actual = fourier.fourier_layers(
            laid_out(x, framed_source),
            transform,
            entries.tolist(),
            layers,
            norm,
            residual,
            places if framed_source else None,
            places if framed_target else None,
        )
    torch.testing.assert_close(
        actual, expected + (0 if residual is None else residual), atol=1e-4, rtol=1e-4
    )
