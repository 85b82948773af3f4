"""The native operators of necks and heads, against torch's and torchvision's in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmswin.errors import ArgumentError
from mmswin.ops import native
from tests.native import each_variant, needs_kernels, output_and_gradients, random_tensors, using

pytestmark = needs_kernels

maps = st.tuples(st.integers(1, 3), st.integers(1, 13), st.integers(1, 13))
sixteens = st.sampled_from([16, 32, 48, 80])
widths = st.sampled_from([1, 3, 16, 21, 70, 150])
few = settings(max_examples=12)


def check(variant, function, expected, tensors):
    """Within 2e-5 of each result's largest value, and the same bits on three threads as on one."""
    with using(variant):
        actual = output_and_gradients(function, tensors)
    with using(variant, threads=3, openmp=False):
        assert all(map(torch.equal, actual, output_and_gradients(function, tensors)))
    wanted = output_and_gradients(expected, tensors, torch.float64)
    for ours, theirs in zip(actual, wanted, strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-5 * theirs.abs().max().item(), rtol=0)


def convolved(x, weight, bias=None):
    return F.conv2d(x.movedim(3, 1), weight, bias, padding=1).movedim(1, 3)


@each_variant
@few
@given(maps, sixteens, sixteens)
@example((2, 37, 41), 16, 112)  # several blocks of patches, and of outputs
@example((1, 3, 5), 272, 16)  # several blocks of inputs
@example((101, 1, 1), 272, 16)
def test_convolution(variant, size, inputs, outputs):
    shapes = (*size, inputs), (outputs, inputs, 3, 3), (outputs,), (*size, outputs)
    check(
        variant,
        lambda *tensors: native.convolution(*tensors, None, False),
        lambda x, weight, bias, addend: convolved(x, weight, bias) + addend,
        random_tensors(*shapes),
    )


@each_variant
def test_convolution_folds_a_norm_and_a_relu_and_passes_nan_on(variant):
    x, weight, bias, scale, addend = random_tensors(
        (2, 5, 6, 16), (32, 16, 3, 3), (32,), (32,), (2, 5, 6, 32)
    )
    addend[1, 2, 3, 4] = torch.nan
    with using(variant):
        actual = native.convolution(x, weight, bias, addend, scale, True)
    expected = ((convolved(x, weight) + addend) * scale + bias).relu()
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=0, equal_nan=True)


@each_variant
@few
@given(maps, st.integers(1, 20), st.integers(1, 20), widths, st.sampled_from([1, 3]))
def test_resample(variant, size, height, width, channels, taps):
    by_row, by_column = random_tensors((height, size[1], taps), (width, size[2], taps), seed=3)
    by_row, by_column = by_row.relu(), by_column.relu()  # half are zeros

    def expected(x, addend):
        both = torch.einsum("Yyi,Xxj->YXyxij", by_row.double(), by_column.double())
        return addend + torch.einsum("YXyxij,byxijc->bYXc", both, x)

    tensors = random_tensors((*size, taps, taps, channels), (size[0], height, width, channels))
    check(
        variant, lambda x, addend: native.resample(x, by_row, by_column, addend), expected, tensors
    )


@each_variant
@few
@given(st.integers(1, 3), st.integers(1, 150), st.integers(1, 150))
def test_transpose(variant, count, rows, columns):
    check(variant, native.transpose, lambda x: x.mT, random_tensors((count, rows, columns)))


@each_variant
@few
@given(st.integers(1, 3), st.integers(9, 600), st.integers(1, 20), st.integers(1, 4), st.booleans())
def test_group_norm_of_a_map_with_a_large_mean(variant, images, pixels, groups, size, relu):
    def function(x, weight, bias):
        return native.group_norm(x, weight, bias, native.moments(x.detach(), groups), 1e-3, relu)

    def expected(x, weight, bias):
        out = F.group_norm(x.mT, groups, weight, bias, 1e-3).mT
        return out.relu() if relu else out

    channels = groups * size
    x, weight, bias = random_tensors((images, pixels, channels), (channels,), (channels,))
    check(variant, function, expected, [x + 20, weight, bias])


@each_variant
@few
@given(st.integers(1, 4), widths, st.integers(1, 7), st.integers(0, 2), st.booleans())
def test_roi_align(variant, count, channels, side, samples, aligned):
    roi_align = pytest.importorskip("torchvision.ops").roi_align
    generator = torch.Generator().manual_seed(side)
    corner, extent = torch.rand(2, 12, 2, generator=generator)
    corner, extent = 70 * corner - 15, 60 * extent**3  # some are tiny, and some overhang
    rois = torch.cat([torch.arange(12.0)[:, None] % 2, corner, corner + extent], 1)
    levels = torch.arange(12) // 2 % (count + 1) - 1  # -1 is no level
    scales, bins = [0.5 ** (1 + level) for level in range(count)], (side, 3)

    def function(*pyramid):
        absent = [None] * (4 - count)
        return native.roi_align(*pyramid, *absent, rois, levels, scales, bins, samples, aligned)

    def expected(*pyramid):
        return sum(
            roi_align(x.movedim(3, 1), rois.double(), bins, scales[level], samples, aligned)
            * (levels == level)[:, None, None, None]
            for level, x in enumerate(pyramid)
        ).movedim(1, 3)

    shapes = [(2, 20 >> level, 27 >> level, channels) for level in range(count)]
    check(variant, function, expected, random_tensors(*shapes))


@each_variant
def test_roi_align_stays_in_the_map_for_samples_exactly_a_pixel_outside_it(variant):
    roi_align = pytest.importorskip("torchvision.ops").roi_align
    rois, levels = torch.tensor([[1.0, -1, -1, 3, 3], [0, 3, 3, 7, 7]]), torch.zeros(2)

    def function(x):
        return native.roi_align(x, None, None, None, rois, levels, [1.0], (2, 2), 2, True)

    def expected(x):
        return roi_align(x.movedim(3, 1), rois.double(), (2, 2), 1.0, 2, True).movedim(1, 3)

    check(variant, function, expected, random_tensors((2, 6, 6, 4)))


@each_variant
@pytest.mark.parametrize("corner", [torch.nan, torch.inf, -torch.inf, 1e30, -5.0])
def test_roi_align_gives_zeros_for_a_box_that_is_none(variant, corner):
    rois, x = torch.tensor([[0, 1, 1, corner, corner]]), torch.ones(1, 8, 8, 4)
    with using(variant):
        out = native.roi_align(x, None, None, None, rois, torch.zeros(1), [1.0], (2, 2), 0, True)
    assert torch.equal(out, torch.zeros(1, 2, 2, 4))


@each_variant
@few
@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 70))
def test_argmax_takes_the_first_of_equals_and_of_nans(variant, classes, height, width):
    logits = random_tensors((classes, height, width))[0].round()
    logits[logits == 2], logits[logits == -1] = torch.nan, -torch.inf
    with using(variant, threads=2, openmp=False):
        assert torch.equal(native.argmax(logits), logits.argmax(0))


def test_what_a_kernel_cannot_take_is_refused():
    x, rois = torch.ones(1, 4, 4, 8), torch.tensor([[1.0, 0, 0, 2, 2]])
    with pytest.raises(ArgumentError, match="multiples of 16; got 8 and 16"):
        native.convolution(x, torch.ones(16, 8, 3, 3), None, None, None, False)
    with pytest.raises(ArgumentError, match="not among the batch's 1"):
        native.roi_align(x, None, None, None, rois, torch.zeros(1), [1.0], (2, 2), 0, True)
    leaf = torch.ones(2, 4, 4, 8, requires_grad=True)
    out = native.roi_align(leaf, None, None, None, rois, torch.zeros(1), [1.0], (2, 2), 0, True)
    with pytest.raises(ArgumentError, match="enabled=False"):
        torch.autograd.grad(out.sum(), leaf, create_graph=True)
    with pytest.raises(ArgumentError, match="by_column must be"):
        native.resample(x[:, :, :, None, None], torch.ones(2, 4, 1), torch.ones(2, 5, 1), None)
