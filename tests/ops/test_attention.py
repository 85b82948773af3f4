"""The operator against attention worked out window by window on a padded, rolled map."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmswin import WindowGeometry, window_attention
from mmswin.errors import ArgumentError, BackendError
from tests.helpers import assert_all_close

BACKENDS = ["auto", "reference", "graph", "sdpa"]


def by_hand(qkv, table, geometry, pad_value, scale):
    (rows, columns), shift = geometry.window, geometry.shift
    batch, height, width, _ = qkv.shape
    back = (-shift[0], -shift[1])
    size = (height + -height % rows, width + -width % columns)
    canvas = pad_value.expand(batch, *size, -1).clone()
    canvas[:, :height, :width] = qkv.roll(back, (1, 2)) if geometry.pad_after_shift else qkv
    canvas = canvas if geometry.pad_after_shift else canvas.roll(back, (1, 2))

    result = qkv.new_zeros(batch, *size, qkv.shape[3] // 3)
    for top, left in itertools.product(range(0, size[0], rows), range(0, size[1], columns)):
        cells = list(itertools.product(range(top, top + rows), range(left, left + columns)))
        offsets = [
            [(y - v + rows - 1) * (2 * columns - 1) + x - u + columns - 1 for v, u in cells]
            for y, x in cells
        ]
        sides = [(y >= size[0] - shift[0], x >= size[1] - shift[1]) for y, x in cells]
        mask = torch.tensor([[0.0 if a == b else -100.0 for b in sides] for a in sides])
        window = (slice(None), slice(top, top + rows), slice(left, left + columns))
        query, key, value = (
            canvas[window].reshape(batch, len(cells), 3, table.shape[1], -1).unbind(2)
        )
        scores = scale * torch.einsum("bihd,bjhd->bijh", query, key)
        weights = (scores + table[torch.tensor(offsets)] + mask[..., None]).softmax(2)
        attended = torch.einsum("bijh,bjhd->bihd", weights, value)
        result[window] = attended.reshape(batch, rows, columns, -1)
    if geometry.pad_after_shift:
        return result[:, :height, :width].roll(shift, (1, 2))
    return result.roll(shift, (1, 2))[:, :height, :width]


@st.composite
def geometries(draw):
    window = (draw(st.integers(1, 6)), draw(st.integers(1, 6)))
    shift = tuple(draw(st.integers(0, side - 1)) for side in window)
    return WindowGeometry(window, shift, draw(st.booleans()))


def tensors(geometry, batch=2, height=9, width=10, heads=2, dims=3):
    generator = torch.Generator().manual_seed(0)
    offsets = (2 * geometry.window[0] - 1) * (2 * geometry.window[1] - 1)
    shapes = [(batch, height, width, 3 * heads * dims), (offsets, heads), (3 * heads * dims,)]
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("backend", BACKENDS)
@given(geometries(), st.integers(1, 2), st.integers(1, 14), st.integers(1, 14), st.integers(1, 3))
def test_output_and_gradients(backend, geometry, batch, height, width, heads):
    qkv, table, pad_value = inputs = tensors(geometry, batch, height, width, heads)
    ours = window_attention(qkv, table, geometry, pad_value=pad_value, scale=0.7, backend=backend)
    expected = by_hand(qkv, table, geometry, pad_value, 0.7)

    def with_gradients(output):
        # The last term gives a gradient of zero, instead of none, where nothing is padded.
        loss = output.sin().sum() + 0 * pad_value.sum()
        return [output, *torch.autograd.grad(loss, inputs)]

    assert_all_close(with_gradients(ours), with_gradients(expected))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_shift_mask_is_minus_100_and_not_infinite(backend):
    geometry = WindowGeometry((1, 2), (0, 1))
    # One channel: both queries are 1, so a key of 100 exactly makes up for the mask.
    qkv = torch.tensor([[[[1.0, 0.0, 0.0], [1.0, 100.0, 1.0]]]])
    output = window_attention(qkv, torch.zeros(3, 1), geometry, backend=backend)
    assert output.flatten().tolist() == pytest.approx([0.5, 1.0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_dropout_drops_weights_and_keeps_their_mean(backend):
    qkv = torch.zeros(1, 70, 70, 3)
    qkv[..., 2] = 1
    output = window_attention(
        qkv, torch.zeros(169, 1), WindowGeometry((7, 7)), dropout_p=0.5, backend=backend
    )
    assert output.mean().item() == pytest.approx(1, abs=0.01)
    assert output.std().item() == pytest.approx(1 / 7, rel=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_training_works_after_inference_mode_at_the_same_size(backend):
    geometry = WindowGeometry((9, 2), (4, 1))
    qkv, table, pad_value = tensors(geometry)
    with torch.inference_mode():
        window_attention(qkv, table, geometry, pad_value=pad_value, backend=backend)
    window_attention(qkv, table, geometry, pad_value=pad_value, backend=backend).sum().backward()
    assert table.grad.abs().sum() > 0


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_named_backend_raises_where_auto_falls_back():
    geometry = WindowGeometry((4, 4), (2, 2))
    qkv, table, _ = (tensor.detach() for tensor in tensors(geometry))

    def traced(backend):
        return torch.jit.trace(lambda x: window_attention(x, table, geometry, backend=backend), qkv)

    with pytest.raises(BackendError, match=r"'sdpa' cannot run: .*one input size.*'auto'"):
        traced("sdpa")
    other = tensors(geometry, batch=3, height=5, width=17)[0].detach()
    expected = by_hand(other, table, geometry, torch.zeros(18), 3**-0.5)
    assert_all_close([traced("auto")(other)], [expected])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"geometry": WindowGeometry((4, 4), (4, 0))}, "Each shift must be"),
        ({"bias_table": torch.zeros(25, 2)}, r"bias_table must be \[49, heads\]"),
        ({"qkv": torch.zeros(2, 90, 18)}, r"qkv must be \[B, H, W, 3C\]"),
        ({"qkv": torch.zeros(2, 9, 10, 15)}, "multiple of the 2 heads"),
        ({"qkv": torch.zeros(2, 0, 10, 18)}, "at least 1"),
        ({"qkv": torch.zeros(2, 9, 10, 18, dtype=torch.long)}, "floating-point"),
        ({"pad_value": torch.zeros(6)}, r"pad_value must be \[18\]"),
        ({"dropout_p": 2}, "dropout_p"),
        ({"small_map": "pad"}, "small_map='pad' is not one of"),
        ({"backend": "spda"}, "Did you mean 'sdpa'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    geometry = WindowGeometry((4, 4))
    qkv, table, _ = tensors(geometry)
    with pytest.raises(ArgumentError, match=message):
        window_attention(**{"qkv": qkv, "bias_table": table, "geometry": geometry, **change})
