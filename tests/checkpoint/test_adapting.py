"""Another window, other absolute positions, other input channels."""

import pytest
import torch

from mmswin import load_backbone
from mmswin.errors import CheckpointError
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import (
    assert_same_state,
    image,
    ours,
    save,
    snapshot,
    torchvision_swin,
)
from tests.helpers import assert_all_close

TABLE = "stages.1.blocks.1.attn.w_msa.relative_position_bias_table"


def loaded(state, version=1, **options):
    backbone = ours(version, seed=9, **options)
    backbone.load_state_dict(state)
    return backbone


@pytest.mark.parametrize(("old", "new"), [(7, 12), (12, 7)])
def test_tables_are_resampled_around_the_zero_offset(old, new):
    state = snapshot(ours(window_size=old))
    backbone = loaded(state, window_size=new)
    before, after = state[TABLE], backbone.state_dict()[TABLE]
    torch.testing.assert_close(after[len(after) // 2], before[len(before) // 2], atol=1e-5, rtol=0)
    again = loaded(backbone.state_dict(), window_size=new)
    assert_same_state(again.state_dict(), backbone.state_dict())


@pytest.mark.parametrize("channels", [1, 2, 4, 13])
def test_a_grey_image_gives_the_same_features(log, channels):
    source, grey = ours(), image(40, channels=1)
    backbone = loaded(source.state_dict(), in_channels=channels)
    assert_all_close(backbone(grey.repeat(1, channels, 1, 1)), source(grey.repeat(1, 3, 1, 1)))
    assert f"resized: input channels from 3 to {channels}" in log.text


@pytest.mark.parametrize("channels", [4, 13])
def test_extra_channels_take_the_colours_in_turn(channels):
    source, x = ours(), image(40)
    backbone = loaded(source.state_dict(), in_channels=channels)
    assert_all_close(backbone(x[:, torch.arange(channels) % 3]), source(x))


@pytest.mark.parametrize("as_planes", [False, True])
def test_positions_resized_on_loading_equal_those_resized_in_forward(log, as_planes):
    size = (32, 48) if as_planes else (32, 32)
    source = ours(use_abs_pos_embed=True, pretrain_img_size=size)
    state = authors_layout(source.state_dict())
    if as_planes:  # as the authors' detector stores them
        state["absolute_pos_embed"] = state["absolute_pos_embed"].view(1, 8, 12, 8).movedim(3, 1)
    for target in (size, (48, 32)):
        backbone = loaded(state, use_abs_pos_embed=True, pretrain_img_size=target)
        assert_all_close(backbone(image(*target)), source(image(*target)))
    assert f"absolute positions from 8x{size[1] // 4} to 12x8" in log.text


def test_new_positions_start_at_zero():
    source = ours()
    backbone = loaded(source.state_dict(), use_abs_pos_embed=True)
    assert_all_close(backbone(image(40)), source(image(40)), tolerance=0)


def test_positions_of_an_unknown_grid_are_asked_for(tmp_path):
    source = ours(use_abs_pos_embed=True, pretrain_img_size=(32, 48))
    path = save(source.state_dict(), tmp_path / "a.pth")
    with pytest.raises(CheckpointError, match="does not show its pretrain_img_size"):
        load_backbone(path)
    with pytest.raises(CheckpointError, match="Set pretrain_img_size"):
        load_backbone(path, pretrain_img_size=64)
    assert_all_close(load_backbone(path, pretrain_img_size=(32, 48))(image(50)), source(image(50)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    state = {key: value.to(dtype) for key, value in ours().state_dict().items()}
    options = {"window_size": 6, "in_channels": 4}
    expected = loaded({key: value.float() for key, value in state.items()}, **options).state_dict()
    tolerance = 4 * max(torch.finfo(dtype).eps, 1e-6)
    actual = loaded(state, **options).state_dict()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_v2_in_another_window_is_told_how_to_keep_its_bias(log):
    state = torchvision_swin(2).model.state_dict()
    loaded(state, 2, window_size=8, pretrained_window_sizes=4)
    assert log.warnings == []
    loaded(state, 2, window_size=8)
    assert "set pretrained_window_sizes=(4, 4, 4, 4)" in log.warnings[0]
