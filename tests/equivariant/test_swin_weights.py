"""Lifting an ordinary Swin, loading an equivariant one, and exporting it."""

import pytest
import torch
from mmdet.models.backbones import SwinTransformer as MMDetSwin
from mmengine import ConfigDict
from mmengine.runner import load_checkpoint
from mmseg.models.backbones import SwinTransformer as MMSegSwin
from torch import nn

import mmswin
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.errors import ArgumentError, CheckpointError
from tests.checkpoint.libraries import torchvision_swin
from tests.equivariant.helpers import error, scramble, small_swin, turned

SIZES = {"embed_dims": 16, "depths": (2, 2), "num_heads": (1, 16), "mlp_ratio": 2}


def saved(state, folder, prefix="backbone."):
    torch.save(
        {"state_dict": {prefix + key: value for key, value in state.items()}}, folder / "w.pth"
    )
    return {"type": "Pretrained", "checkpoint": str(folder / "w.pth")}


def mmdet_swin(**changes):
    model = scramble(MMDetSwin(**SIZES, strides=(4, 2), out_indices=(0, 1), **changes)).float()
    model.eval()
    return model


@pytest.mark.parametrize(
    ("group", "changes"),
    [("D1", {}), ("C4", {"cross_weights": True}), ("D4", {"linear": "fourier"})],
)
@torch.no_grad()
def test_each_orientation_of_a_lifted_model_is_mmdets_swin_on_the_turned_image(
    group, changes, tmp_path
):
    source, images = mmdet_swin(), torch.randn(2, 3, 61, 83)
    init_cfg = saved(source.state_dict(), tmp_path)
    model = small_swin(group, lift=True, init_cfg=init_cfg, **changes).float()
    model.init_weights()
    maps = model(images)
    for number, element in enumerate(model.group.elements):
        for ours, theirs in zip(maps, source(turned(element.inverse(), images)), strict=True):
            part = ours.chunk(len(model.group), dim=1)[number]
            torch.testing.assert_close(part, turned(element, theirs), atol=1e-5, rtol=1e-5)
    counts = [sum(p.numel() for p in each.parameters()) for each in (model, source)]
    assert (counts[0] == counts[1]) == ("cross_weights" not in changes)


@torch.no_grad()
def test_another_librarys_v2_with_other_input_channels_lifts(tmp_path):
    from torchvision.models import swin_transformer as tv

    source = tv.SwinTransformer(
        [4, 4], 16, [2, 2], [1, 16], [4, 4], mlp_ratio=2,
        block=tv.SwinTransformerBlockV2, downsample_layer=tv.PatchMergingV2,
    )  # fmt: skip
    scramble(source).float().eval()
    options = {"window_size": 4, "out_indices": 1, "small_map": "unshift_axis", "in_channels": 1}
    init_cfg = saved(source.state_dict(), tmp_path, "")
    model = small_swin("D1", 2, lift=True, init_cfg=init_cfg, **options).float()
    model.init_weights()
    grey = torch.randn(1, 1, 48, 64)
    expected = source.norm(source.features(grey.expand(-1, 3, -1, -1))).permute(0, 3, 1, 2)
    assert error(model(grey)[0][:, :32], expected) < 1e-5


@pytest.mark.parametrize("version", [1, 2])
@torch.no_grad()
def test_load_backbone_lifts_a_classifier_with_its_final_norm(version, tmp_path):
    twin, images = torchvision_swin(version), torch.randn(1, 3, 44, 72)
    torch.save(twin.model.state_dict(), file := tmp_path / "w.pth")
    model = mmswin.load_backbone(file, lift="D4", output="invariant")

    each = [turned(g, twin.features(turned(g.inverse(), images))[-1]) for g in model.group.elements]
    assert not model.training
    assert error(model(images)[-1], torch.stack(each).mean(0)) < 1e-5
    with pytest.raises(ArgumentError, match="lift=True names no group"):
        mmswin.load_backbone(file, lift=True)
    torch.save(model.state_dict(), file)
    with pytest.raises(ArgumentError, match="equivariant already"):
        mmswin.load_backbone(file, lift="D4")


@torch.no_grad()
def test_a_whole_ordinary_model_lifts_to_its_frame_average(tmp_path):
    source, images = (
        mmdet_swin(use_abs_pos_embed=True, pretrain_img_size=32),
        torch.randn(1, 3, 32, 32),
    )
    options = {"use_abs_pos_embed": True, "pretrain_img_size": 32, "output": "invariant"}
    model = nn.ModuleDict({"backbone": small_swin("D1", lift=True, **options).float()})
    load_checkpoint(model, saved(source.state_dict(), tmp_path)["checkpoint"])
    expected = (source(images)[1] + source(images.flip(3))[1].flip(3)) / 2
    assert error(model.backbone(images)[1], expected) < 1e-5


def test_a_classifiers_backbone_starts_a_pyramid_and_gains_cross_weights(tmp_path):
    source, images = (
        small_swin(out_indices=1, cross_weights=False),
        torch.randn(1, 3, 9, 9).double(),
    )
    model = small_swin(init_cfg=saved(source.state_dict(), tmp_path, "module.backbone."))
    model.init_weights()
    assert error(model(images)[1], source(images)[0]) < 1e-12


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (mmdet_swin, "set lift=True and output='invariant'"),
        (lambda: small_swin("D2"), "with group='D2', but this one has group='C4'"),
        (lambda: small_swin("C4", norm="slice"), "norm='slice'"),
        (lambda: small_swin("C4", window_size=5), "another shape of .*bias_table"),
        (lambda: small_swin("C4", depths=(2, 1)), r"lacks stages\.1\.blocks\.1"),
        (lambda: small_swin("C4", depths=(2, 3)), r"also has stages\.1\.blocks\.2"),
        (lambda: small_swin("C4").to_dense(), "another shape of"),
        (lambda: mmswin.EquivariantViT("C4", img_size=8, depth=1), "not of an EquivariantSwin"),
    ],
)
def test_other_weights_are_refused_and_change_nothing(source, message, tmp_path):
    state = source().state_dict()
    model = small_swin("C4", init_cfg=saved(state, tmp_path))
    before = [each.clone() for each in model.parameters()]
    for load in (model.init_weights, lambda: model.load_state_dict(state, strict=False)):
        with pytest.raises(CheckpointError, match=message):
            load()
    assert all(map(torch.equal, before, model.parameters()))


def test_an_ordinary_swin_refuses_equivariant_weights(tmp_path):
    init_cfg = saved(small_swin("C1").state_dict(), tmp_path)
    with pytest.raises(CheckpointError, match="holds an equivariant model"):
        mmswin.SwinTransformer(**SIZES, init_cfg=init_cfg).init_weights()


@pytest.mark.parametrize(
    "changes", [{}, {"attention": "irrepwise"}, {"lift": True}, {"version": 2}], ids=str
)
def test_dense_weights_compute_the_same_at_any_size(changes):
    model, images = small_swin(**changes), torch.randn(1, 3, 29, 43).double()
    dense = model.to_dense()
    dense.init_weights()
    assert not any(isinstance(each, GroupLinear) for each in dense.modules())
    assert max(map(error, dense(images), model(images))) < 1e-12


@pytest.mark.parametrize(
    ("group", "kind"), [("D4", MMDetSwin), ("C4", MMSegSwin), ("D1", MMDetSwin)]
)
@torch.no_grad()
def test_stock_swin_computes_the_same_on_whole_windows(group, kind, tmp_path):
    model = small_swin(group, window_size=4, depths=(2, 2, 2), num_heads=(1, 16, 16)).float()
    stock = model.to_stock()
    stock.save(tmp_path / "stock.pth")
    meta = torch.load(tmp_path / "stock.pth")["meta"]
    assert meta["size_multiple"] == 64
    init_cfg = {"type": "Pretrained", "checkpoint": str(tmp_path / "stock.pth")}
    theirs = kind(**meta["backbone"], init_cfg=ConfigDict(init_cfg))
    theirs.init_weights()
    theirs.eval()
    images = torch.randn(1, 3, 64, 128)
    for each in (theirs, stock.build().eval()):
        assert max(map(error, each(images), model(images))) < 1e-5
    assert error(theirs(images[..., :96])[-1], model(images[..., :96])[-1]) > 1e-2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"window_size": 7}, "odd window"),
        ({"shift_size": 1}, "half the window"),
        ({"attention": "coupled"}, "oriented"),
        ({"lift": True}, "joint"),
        ({"output": "invariant"}, "regular"),
        ({"version": 2}, "V2"),
    ],
)
def test_no_stock_swin_is_made_where_it_would_differ(changes, reason):
    with pytest.raises(ArgumentError, match=reason):
        small_swin(**{"window_size": 4, **changes}).to_stock()


@pytest.mark.parametrize(
    "make",
    [
        lambda: mmswin.EquivariantSwin("C4", **SIZES),
        lambda: mmswin.EquivariantViT("D2", "hexagonal", 16, depth=1, embed_dims=12),
    ],
    ids=["swin", "vit"],
)
@torch.no_grad()
def test_weights_survive_the_meta_device_a_cast_and_averaging(make):
    source, images = make().eval(), torch.randn(1, 3, 16, 16)
    source.stored_design.zero_()  # as to_empty may leave it
    averaged = {key: sum([value / 7] * 7) for key, value in source.state_dict().items()}
    with torch.device("meta"):
        assigned, emptied = make(), make()
    for model in (assigned, emptied.to_empty(device="cpu"), make().type(torch.float32)):
        model.load_state_dict(averaged, assign=model is assigned)
        assert error(model.eval()(images)[-1], source(images)[-1]) < 1e-4


@pytest.mark.parametrize("prefix", ["", "backbone.", "_orig_mod.backbone.", "backbone._orig_mod."])
def test_equivariant_weights_load_into_a_backbone_or_a_whole_model_from_either(prefix, tmp_path):
    source = small_swin("C2")
    file = saved(source.state_dict(), tmp_path, prefix)["checkpoint"]
    for model in (small_swin("C2"), nn.ModuleDict({"backbone": small_swin("C2")})):
        load_checkpoint(model, file, strict=True)
        assert all(map(torch.equal, model.parameters(), source.parameters()))
