"""Swin V1 against mmdet's and mmseg's built-in classes."""

import importlib

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmswin import SwinTransformer
from tests.helpers import SMALL, assert_all_close, randomise


def builtin_swin(toolbox, **options):
    model = importlib.import_module(f"{toolbox}.models.backbones").SwinTransformer(**options)
    model.train()
    return randomise(model)


def twin_of(theirs, **options):
    ours = SwinTransformer(**options)
    ours.load_state_dict(dict(theirs.named_parameters()))
    return ours.train()


def twins(toolbox, **options):
    """Our Swin and the toolbox's, with the same random weights."""
    theirs = builtin_swin(toolbox, **options)
    return twin_of(theirs, **options), theirs


def outputs_and_gradients(model, image):
    image = image.clone().requires_grad_()
    outputs = model(image)
    generator = torch.Generator().manual_seed(1)
    # Scaled so that gradients are near 1 at any size, which gives an absolute tolerance a meaning.
    weights = [torch.randn(out.shape, generator=generator) / out.numel() ** 0.5 for out in outputs]
    torch.autograd.backward(outputs, weights)
    trained = [value for _, value in sorted(model.named_parameters()) if value.requires_grad]
    return [*outputs, image.grad, *(parameter.grad for parameter in trained)]


@pytest.mark.parametrize("toolbox", ["mmdet", "mmseg"])
@settings(max_examples=12)
@example(batch=1, height=1, width=1, window=7)
@example(batch=2, height=31, width=33, window=7)
@example(batch=1, height=112, width=56, window=7)
@given(
    batch=st.integers(1, 3),
    height=st.integers(1, 100),
    width=st.integers(1, 100),
    window=st.integers(1, 12),
)
def test_outputs_and_all_gradients(toolbox, batch, height, width, window):
    theirs = builtin_swin(toolbox, **SMALL, window_size=window)
    image = torch.randn(batch, 3, height, width, generator=torch.Generator().manual_seed(2))
    expected = outputs_and_gradients(theirs, image)
    for backend in ("auto", "reference", "sdpa"):
        ours = twin_of(theirs, **SMALL, window_size=window, attn_backend=backend)
        assert_all_close(outputs_and_gradients(ours, image), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"in_channels": 5},
        {"patch_size": 2, "strides": (2, 2, 2, 2)},
        {"patch_size": (2, 4), "strides": ((2, 4), 2, 2, 2)},
        {"strides": (4, 1, 3, 2)},
        {"mlp_ratio": 2.5},
        {"out_indices": (1, 3)},
        {"out_indices": (3, 0)},
        {"qkv_bias": False},
        {"qk_scale": 0.7},
        {"patch_norm": False},
        {"use_abs_pos_embed": True, "pretrain_img_size": (44, 60)},
        {"act_cfg": {"type": "LeakyReLU", "negative_slope": 0.3}},
        {"act_cfg": {"type": "Swish"}},
        {"norm_cfg": {"type": "LN", "eps": 0.1}},
        {"norm_cfg": {"type": "LN", "requires_grad": False}},
        {"with_cp": True},
        {"frozen_stages": 0},
        {"frozen_stages": 2},
        {"depths": (1, 3), "out_indices": (0, 1)},
    ],
    ids=str,
)
def test_each_argument_means_the_same(options):
    ours, theirs = twins("mmseg", **{**SMALL, **options})
    image = torch.randn(2, options.get("in_channels", 3), 44, 60)
    assert_all_close(outputs_and_gradients(ours, image), outputs_and_gradients(theirs, image))


@pytest.mark.parametrize("toolbox", ["mmdet", "mmseg"])
def test_parameters_have_the_same_names_shapes_and_order(toolbox):
    def described(model):
        return [(name, tuple(parameter.shape)) for name, parameter in model.named_parameters()]

    ours, theirs = twins(toolbox, **SMALL, use_abs_pos_embed=True)
    assert described(ours) == described(theirs)


def test_stochastic_depth_has_the_same_rates():
    ours, theirs = twins("mmdet", **{**SMALL, "drop_path_rate": 0.3})
    actual = [block.drop_path_rate for stage in ours.stages for block in stage.blocks]
    expected = [block.attn.drop.drop_prob for stage in theirs.stages for block in stage.blocks]
    assert actual == pytest.approx(expected)
