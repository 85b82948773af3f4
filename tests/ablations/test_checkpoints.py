"""An ablation's weights load into that ablation on every path, and into nothing else."""

import itertools

import pytest
import torch
from mmengine.runner import load_checkpoint
from safetensors.torch import save_file
from torch import nn

import mmswin
from mmswin.checkpoint.convert import convert
from mmswin.errors import CheckpointError
from tests.ablations.variants import ALL, DESIGNED, each, swin
from tests.helpers import assert_all_close

IMAGE = torch.randn(1, 3, 40, 52, generator=torch.Generator().manual_seed(0))


def around(backbone):
    return nn.ModuleDict({"backbone": backbone})


def by_init_cfg(model, file, **more):
    model.init_cfg = {"type": "Pretrained", "checkpoint": str(file), **more}
    model.init_weights()


def by_torch(model, file):
    model.load_state_dict(torch.load(file))


def by_mmengine(model, file):
    load_checkpoint(around(model), str(file))


LOADS = (by_init_cfg, by_torch, by_mmengine)


@pytest.fixture
def saved(tmp_path):
    def save(model, prefix=""):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.pth"
        torch.save(model.state_dict(prefix=prefix), file)
        return file

    return save


@each(ALL)
def test_its_own_checkpoint_reloads(options, saved, tmp_path):
    source = swin(**options)
    for name, features in source.named_buffers():
        if name.endswith("random_features"):  # so that they must come from the file
            features.normal_()
    save_file(source.state_dict(), tmp_path / "a.safetensors")
    files = [saved(source, prefix) for prefix in ("module._orig_mod.backbone.", "", "backbone.")]
    cases = [*zip(LOADS, files, strict=True), (by_init_cfg, tmp_path / "a.safetensors")]
    for load, file in itertools.product(LOADS, files) if options == ALL["performer"] else cases:
        model = swin(seed=1, **options)
        load(model, file)
        assert_all_close(model(IMAGE), source(IMAGE), 0)


@each(DESIGNED)
def test_its_classifier_starts_a_pyramid(options, tmp_path):
    source, file = swin(out_indices=1, **options), tmp_path / "classifier.pth"
    head = {"head.fc.weight": torch.randn(5, 16), "head.fc.bias": torch.randn(5)}
    torch.save({"state_dict": source.state_dict(prefix="backbone.") | head}, file)
    pyramid, first_stage = swin(seed=1, **options), swin(seed=1, out_indices=0, **options)
    by_init_cfg(pyramid, file, prefix="backbone")
    by_init_cfg(first_stage, file)
    assert_all_close(pyramid(IMAGE)[1:], source(IMAGE), 0)
    first_stage.norm0 = pyramid.norm0  # which a classifier lacks
    assert_all_close(first_stage(IMAGE), pyramid(IMAGE)[:1], 0)


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        # The first three pairs have parameters of the very same shapes.
        ({"window_size": 4}, ALL["sliding"], "an ordinary Swin, and this backbone is the ablation"),
        (ALL["no bias"], ALL["global"], "Build the backbone with use_rel_pos_bias=False"),
        (ALL["no bias"], {**ALL["no bias"], "num_heads": (1, 4)}, r"num_heads=\[2, 4\], and"),
        ({}, ALL["no bias"], "init_cfg=None"),
        ({}, ALL["no query-key"], "ablation use_query_key=False"),
        (ALL["performer"], {"attn_method": "performer"}, "performer_features=24"),
        (ALL["sliding"], {"window_size": 4}, "attn_method='sliding'"),
    ],
)
def test_other_weights_are_refused_and_change_nothing(theirs, ours, message, load, saved):
    model = swin(seed=1, **ours)
    before = model(IMAGE)
    with pytest.raises(CheckpointError, match=message):
        load(model, saved(swin(**theirs), "backbone." if load is by_mmengine else ""))
    assert_all_close(model(IMAGE), before, 0)


def test_an_ordinary_backbone_cannot_be_loaded_as_an_ablation(saved):
    file = saved(swin())
    with pytest.raises(CheckpointError, match="holds an ordinary Swin"):
        by_mmengine(swin(attn_method="sliding"), file)
    with pytest.raises(CheckpointError, match="holds an ordinary Swin"):
        mmswin.load_backbone(file, attn_method="sliding")
    padded = mmswin.load_backbone(file, attn_method="padded")
    assert_all_close(padded(IMAGE), swin()(IMAGE))


@each(DESIGNED)
def test_no_other_library_is_given_an_ablation(options, saved, tmp_path):
    with pytest.raises(CheckpointError, match=r"holds the ablation .*config that trained it"):
        convert(saved(swin(**options)), tmp_path / "timm.pth", "timm")
    assert not (tmp_path / "timm.pth").exists()


@each(DESIGNED)
def test_load_backbone_does_not_take_it_for_an_ordinary_swin(options, saved):
    with pytest.raises(CheckpointError, match=r"holds the ablation .*config that trained it"):
        mmswin.load_backbone(saved(swin(**options)))


def test_a_damaged_checkpoint_is_refused():
    state = swin(**ALL["performer"]).state_dict()
    lacking = {key: value for key, value in state.items() if not key.endswith("1.norm2.bias")}
    with pytest.raises(CheckpointError, match="incomplete"):
        swin(**ALL["performer"]).load_state_dict(lacking)
    state["stages.0.blocks.0.attn.w_msa.random_features"][0, 0] = torch.nan
    with pytest.raises(CheckpointError, match="NaN"):
        swin(**ALL["performer"]).load_state_dict(state)


def test_a_model_made_on_the_meta_device_gets_its_design_and_features():
    with torch.device("meta"):
        model = mmswin.SwinTransformer(depths=(1,), attn_method="performer")
    for buffer in model.to_empty(device="cpu").buffers():
        buffer.zero_()
    model.init_weights()
    expected = mmswin.SwinTransformer(depths=(1,), attn_method="performer")
    assert_all_close(list(model.buffers()), list(expected.buffers()), 0)
