"""The DeiT baseline: against timm, mmpretrain and Transformers, and what it refuses."""

import json
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from mmengine.runner import load_checkpoint
from safetensors.torch import save_file
from torch import nn

from mmswin.backbones import DeiT
from mmswin.errors import ArgumentError, CheckpointError, UnknownArgumentError
from tests.helpers import assert_all_close, randomise

SIZES = {"embed_dims": 16, "num_layers": 8, "num_heads": 2, "pretrain_img_size": 64}


def deit(**changes):
    return DeiT(**SIZES | {"drop_path_rate": 0.0} | changes)


def timm_vit(distilled=False, **changes):
    models = pytest.importorskip("timm.models")
    kind = models.deit.VisionTransformerDistilled if distilled else models.VisionTransformer
    sizes = {"img_size": 64, "embed_dim": 16, "depth": 8, "num_heads": 2, "num_classes": 5}
    return randomise(kind(**sizes | changes)).eval()


def loaded(source, tmp_path, prefix=None, **changes):
    if isinstance(source, dict):
        torch.save(source, tmp_path / "vit.pth")
        source = tmp_path / "vit.pth"
    backbone = deit(init_cfg={"checkpoint": source, "prefix": prefix}, **changes)
    backbone.init_weights()
    return backbone.eval()


def last_map(tokens):
    """What the last output must be, given a ViT's final tokens on a grid of 4x4."""
    return F.max_pool2d(tokens[:, -16:].transpose(1, 2).unflatten(2, (4, 4)), 2)


@pytest.mark.parametrize(
    ("changes", "size"),
    [
        ({}, (64, 64)),
        ({"distilled": True}, (64, 64)),
        ({"dynamic_img_size": True}, (96, 128)),
    ],
)
def test_every_level_is_timms_block_output_resampled(changes, size, tmp_path, monkeypatch):
    theirs, image = timm_vit(**changes), torch.randn(2, 3, *size)
    # timm alone smooths positions as it resizes them; the DeiT authors and OpenMMLab do not.
    resample = pytest.importorskip("timm.layers").resample_abs_pos_embed
    monkeypatch.setattr(
        "timm.models.vision_transformer.resample_abs_pos_embed",
        lambda *arguments, **options: resample(*arguments, **options, antialias=False),
    )
    ours = loaded({"model": theirs.state_dict()}, tmp_path, distilled="distilled" in changes)
    maps = theirs.forward_intermediates(image, indices=[1, 3, 5, 7], intermediates_only=True)
    maps = [each.permute(0, 2, 3, 1) for each in maps]
    maps = [*(F.layer_norm(each, (16,), eps=1e-6) for each in maps[:3]), theirs.norm(maps[3])]
    fine, middle, same, coarse = (each.permute(0, 3, 1, 2) for each in maps)

    def doubled(planes):  # zeros lie beyond a deconvolution's edge
        padded = F.pad(planes, (1, 1, 1, 1))
        return F.interpolate(padded, scale_factor=2, mode="bilinear")[..., 2:-2, 2:-2]

    expected = [doubled(doubled(fine)), doubled(middle), same, F.max_pool2d(coarse, 2)]
    assert_all_close(ours(image), expected)


@pytest.mark.parametrize("kind", ["VisionTransformer", "DistilledVisionTransformer"])
def test_mmpretrains_layout(kind, tmp_path):
    models = pytest.importorskip("mmpretrain.models")
    arch = {"embed_dims": 16, "num_layers": 8, "num_heads": 2, "feedforward_channels": 64}
    theirs = randomise(getattr(models, kind)(arch, img_size=64, out_type="raw"))
    theirs.eval()  # returns nothing
    state = {f"backbone.{key}": value for key, value in theirs.state_dict().items()}
    ours = loaded({"state_dict": state}, tmp_path, distilled=kind.startswith("Distilled"))
    image = torch.randn(2, 3, 64, 64)
    assert_all_close(ours(image)[3:], [last_map(theirs(image)[0])])


@pytest.mark.parametrize("family", ["ViT", "DeiT"])
def test_transformers_layouts(family, tmp_path):
    library = pytest.importorskip("transformers")
    config = getattr(library, f"{family}Config")(
        hidden_size=16,
        num_hidden_layers=8,
        num_attention_heads=2,
        intermediate_size=64,
        image_size=64,
    )
    theirs = randomise(getattr(library, f"{family}ForImageClassification")(config)).eval()
    theirs.save_pretrained(tmp_path / "folder")
    image = torch.randn(2, 3, 64, 64)
    expected = [last_map(theirs.base_model(image).last_hidden_state)]
    for source in (tmp_path / "folder", dict(theirs.state_dict())):
        assert_all_close(loaded(source, tmp_path, distilled=family == "DeiT")(image)[3:], expected)
    with pytest.raises(CheckpointError, match="num_heads=2, not 4"):
        loaded(tmp_path / "folder", tmp_path, num_heads=4, distilled=family == "DeiT")


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("deit_tiny_patch16_224-a1311bcf.pth", None, None),
        ("model.safetensors", {"architecture": "vit_tiny_patch16_224"}, None),
        (
            "model.safetensors",
            {"architecture": "vit_tiny", "model_args": {"num_heads": 6}},
            "6, not",
        ),
        ("weights.pth", None, "does not show its number of heads"),
        ("vit_small.pth", None, "does not show"),  # which has another width
        ("mocov3_vit-tiny.pth", None, "does not show"),
        ("run.pth", "model = dict(backbone=dict(arch=dict(num_heads=12)))", "12, not 3"),
        ("run.pth", "model = dict(backbone=dict(arch='deit-tiny'))", None),
    ],
)
def test_heads_come_from_the_config_or_name_or_are_asked_for(name, config, message, tmp_path):
    theirs, file = timm_vit(embed_dim=192, num_heads=3, depth=1), tmp_path / name
    if isinstance(config, dict):
        save_file(theirs.state_dict(), file)
        (tmp_path / "config.json").write_text(json.dumps(config))
    else:
        torch.save({"state_dict": theirs.state_dict(), "meta": {"cfg": config}}, file)
    with pytest.raises(CheckpointError, match=message) if message else nullcontext():
        ours = loaded(file, tmp_path, embed_dims=192, num_layers=1, num_heads=None)
    if not message:
        image = torch.randn(1, 3, 64, 64)
        assert_all_close(ours(image)[3:], [last_map(theirs.forward_features(image))])


def test_positions_and_input_channels_are_adapted(tmp_path):
    state = dict(timm_vit().state_dict())
    plain = loaded(state, tmp_path)
    adapted = loaded(state, tmp_path, pretrain_img_size=(96, 128), in_channels=1)
    grey = torch.randn(1, 1, 96, 128)
    assert_all_close(adapted(grey), plain(grey.expand(-1, 3, -1, -1)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"distilled": True}, "distilled=True, not False"),
        ({"embed_dim": 32}, "embed_dims=32, not 16"),
        ({"depth": 9}, "num_layers=9, not 8"),
        ({"depth": 7}, "num_layers=7, not 8"),
        ({"patch_size": 8}, "patch_size=8, not 16"),
        ({"mlp_ratio": 3}, "mlp_ratio=3.0, not 4.0"),
        ({"in_chans": 5}, "in_channels=5, not 3"),
        ({"img_size": (64, 96)}, "Set pretrain_img_size"),
        ({"no_embed_class": True}, "15 positions"),
        ({"qkv_bias": False}, "lacks blocks.0.attn.qkv.bias"),
        ({"init_values": 0.1}, "also blocks.0.ls1.gamma"),  # DeiT III
        ({"pre_norm": True}, "also norm_pre"),  # CLIP
        ({"reg_tokens": 2}, "also reg_token"),
        ({"class_token": False, "global_pool": "avg"}, "not a ViT with a class token"),
    ],
)
def test_another_model_is_refused_and_nothing_changes(changes, message):
    backbone = deit()
    before = {key: value.clone() for key, value in backbone.state_dict().items()}
    with pytest.raises(CheckpointError, match=message):
        backbone.load_state_dict(timm_vit(**changes).state_dict(), strict=False)
    torch.testing.assert_close(dict(backbone.state_dict()), before, atol=0, rtol=0)


def test_a_whole_models_checkpoint(tmp_path):
    trained, model = (nn.ModuleDict({"backbone": deit(), "head": nn.Linear(2, 2)}) for _ in "ab")
    state, image = dict(randomise(trained).state_dict()), torch.randn(1, 3, 40, 56)
    expected = trained.backbone(image)
    assert_all_close(loaded(state, tmp_path)(image), expected, 0)
    assert_all_close(loaded(state, tmp_path, "backbone", out_indices=1)(image), expected[1:2], 0)
    load_checkpoint(model, str(tmp_path / "vit.pth"), strict=True)
    model.backbone.init_weights()  # must keep what was loaded
    assert_all_close(model.backbone(image), expected, 0)

    torch.save(trained.backbone.state_dict(), tmp_path / "bare.pth")
    with pytest.raises(CheckpointError, match=r"bare\.pth has nothing under 'backbone\.'"):
        load_checkpoint(model, str(tmp_path / "bare.pth"))
    state["backbone.cls_token"][0, 0, 0] = torch.nan
    with pytest.raises(CheckpointError, match="NaN"):
        model.load_state_dict(state)


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (64, 100)])
@pytest.mark.parametrize("changes", [{}, {"out_indices": (1, 2)}, {"num_layers": 2}])
def test_outputs_are_as_declared_and_every_parameter_learns(size, changes):
    backbone = deit(**changes)
    maps = backbone(torch.randn(2, 3, *size))
    assert backbone.out_strides == tuple(4 << i for i in changes.get("out_indices", range(4)))
    for each, channels, stride in zip(
        maps, backbone.out_channels, backbone.out_strides, strict=True
    ):
        assert each.shape == (2, channels, -(-size[0] // stride), -(-size[1] // stride))
        assert each.is_contiguous()
    sum((each * torch.randn_like(each)).sum() for each in maps).backward()
    assert all(parameter.grad.any() for parameter in backbone.parameters())


def test_checkpointing_keeps_the_gradients_behind_frozen_stages():
    gradients, image = [], torch.randn(4, 3, 32, 32)
    for with_cp in (False, True):
        backbone = randomise(deit(with_cp=with_cp, frozen_stages=1, drop_path_rate=0.3)).train()
        torch.manual_seed(1)
        sum(each.square().mean() for each in backbone(image)).backward()
        gradients.append({n: p.grad for n, p in backbone.named_parameters() if p.grad is not None})
    torch.testing.assert_close(*gradients)
    frozen = ("patch_embed", "cls_token", "absolute_pos_embed", "blocks.0", "blocks.1")
    assert gradients[0].keys() == {n for n in backbone.state_dict() if not n.startswith(frozen)}
    assert [block.training for block in backbone.blocks] == [False] * 2 + [True] * 6


@pytest.mark.parametrize("arch", ["tiny", "small", "base"])
def test_named_sizes_are_timms(arch):
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        ours, theirs = DeiT(arch), timm.create_model(f"deit_{arch}_patch16_224")
    assert ours.num_heads == theirs.blocks[0].attn.num_heads
    assert [p.shape for p in ours.blocks.parameters()] == [
        p.shape for p in theirs.blocks.parameters()
    ]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"arch": "smal"}, ArgumentError, "Did you mean 'small'"),
        ({"arch": "small", "embed_dims": 96}, ArgumentError, "means embed_dims=384"),
        ({"num_heads": 5}, ArgumentError, "does not divide"),
        ({"num_heads": (3, 6, 12, 24)}, ArgumentError, "whole number"),
        ({"patch_size": 14}, ArgumentError, "multiple of 4"),
        ({"frozen_stages": 5}, ArgumentError, "4 stages"),
        ({"out_indices": (2, 5, 8, 11)}, ArgumentError, "from 0 to 3"),
        ({"window_size": 7}, UnknownArgumentError, "_delete_=True"),
    ],
)
def test_bad_arguments(given, error, message):
    with pytest.raises(error, match=message):
        DeiT(**given)
