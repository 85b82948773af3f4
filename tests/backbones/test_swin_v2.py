"""Swin V2 against torchvision's. tests/checkpoint compares it with the other libraries."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmswin import SwinTransformerV2
from mmswin.checkpoint.formats import TORCHVISION
from mmswin.errors import ArgumentError
from tests.checkpoint.libraries import image, ours, torchvision_swin
from tests.helpers import SMALL, assert_all_close, needs_cpu_half


def twins(window=4, **options):
    twin = torchvision_swin(2, window=window)
    backbone = ours(2, 9, window_size=window, small_map="unshift_axis", norm_indices=[3], **options)
    backbone.load_state_dict(twin.model.state_dict())
    return backbone, twin


def backpropagate(outputs):
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(out.shape, generator=generator) / out.numel() ** 0.5 for out in outputs]
    torch.autograd.backward(outputs, [w.to(out) for w, out in zip(weights, outputs, strict=True)])
    return outputs


@pytest.mark.parametrize("backend", ["auto", "reference"])
@settings(max_examples=5)
@given(rows=st.integers(1, 30), columns=st.integers(1, 30), window=st.integers(2, 8))
def test_outputs_and_all_gradients(backend, rows, columns, window):
    backbone, twin = twins(window, attn_backend=backend)
    x = image(4 * rows, 4 * columns)
    assert_all_close(backpropagate(backbone(x)), backpropagate(twin.features(x)))
    gradients = {name: value.grad for name, value in twin.model.named_parameters()}
    expected, _ = TORCHVISION.read({k: v for k, v in gradients.items() if v is not None}, 2)
    for name, parameter in backbone.named_parameters():
        reference = expected[name.replace("norm3.", "norm.")]
        torch.testing.assert_close(parameter.grad, reference, atol=1e-4, rtol=1e-3, msg=name)


def test_the_logit_scale_is_capped_at_100():
    backbone, x = ours(2), image(20, 28)
    outputs = []
    for scale in (50, 100, 1000):
        for name, parameter in backbone.named_parameters():
            if name.endswith("logit_scale"):
                parameter.data.fill_(math.log(scale))
        outputs.append(backbone(x))
    assert_all_close(outputs[2], outputs[1])
    assert (outputs[0][0] - outputs[1][0]).abs().max() > 0.01


@pytest.mark.parametrize("qkv_bias", [True, False])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float16, marks=needs_cpu_half), torch.bfloat16]
)
def test_half_precision_with_padded_windows(dtype, autocast, qkv_bias):
    backbone, x = ours(2, qkv_bias=qkv_bias), image(37, 50)
    expected = backbone(x)
    if not autocast:
        backbone, x = backbone.to(dtype), x.to(dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        outputs = backbone(x)
    backpropagate(outputs)
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())
    for actual, reference in zip(outputs, expected, strict=True):
        assert (actual.float() - reference).abs().mean() < 20 * torch.finfo(dtype).eps


@pytest.mark.parametrize("size", [(1, 1), (31, 33), (3, 70)])
def test_any_size(size):
    backbone = ours(2)
    for output, stride in zip(backbone(image(*size)), (4, 8, 16, 32), strict=True):
        assert output.shape[2:] == tuple(math.ceil(side / stride) for side in size)
        assert output.isfinite().all()


def test_every_block_starts_as_the_identity():
    x = torch.randn(1, 5, 6, 8)
    for block in SwinTransformerV2(**SMALL).stages[0].blocks:
        assert torch.equal(block(x), x)


@pytest.mark.parametrize("options", [{"qk_scale": 0.5}, {"pretrained_window_sizes": (8, 8)}])
def test_arguments_that_it_cannot_use(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        SwinTransformerV2(**SMALL, **options)
