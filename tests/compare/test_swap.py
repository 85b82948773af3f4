"""The expected models are configs that were written by hand: ours, mmdet's and mmseg's."""

import copy
import json
from importlib.util import find_spec
from pathlib import Path

import mmengine
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from mmswin import swap_backbone
from mmswin.compare import PRESETS, Preset, probe
from mmswin.errors import ArgumentError, CheckpointError, ConfigError
from mmswin.runs.config import load_config
from tests.helpers import randomise

CASCADE, UPERNET = "cascade-mask-rcnn_{}_fpn_3x_coco", "upernet_{}_160k_ade20k-512x512"
MICRO = "upernet_swin-micro_shapes"
MASK2FORMER = "mmdet/mask2former/mask2former_{}_8xb2-lsj-50e_coco"
SEG_SWIN = "mmseg/swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512"
PSPNET = "mmseg/pspnet/pspnet_{}-d8_4xb4-80k_ade20k-512x512"


def stock(name):
    toolbox, _, path = name.partition("/")
    return load_config(Path(find_spec(toolbox).origin).parent / ".mim/configs" / f"{path}.py")


def empty_model(cfg):
    with probe.in_scope(cfg.default_scope):
        return probe.build_empty(cfg.model)


def layout(cfg):
    model = empty_model(cfg)
    steps = {
        name: (module.stride, module.dilation)
        for name, module in model.named_modules()
        if isinstance(module, nn.Conv2d)
    }
    return {name: parameter.shape for name, parameter in model.named_parameters()}, steps


def rates_and_decays(cfg):
    model = empty_model(cfg)
    with probe.in_scope(cfg.default_scope):
        groups = build_optim_wrapper(model, copy.deepcopy(cfg.optim_wrapper)).optimizer.param_groups
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {names[p]: (g["lr"], g["weight_decay"]) for g in groups for p in g["params"]}


@pytest.mark.parametrize(
    ("recipe", "before", "after"),
    [
        (CASCADE, "swin-t", "r50"),
        (CASCADE, "r50", "swin-b"),
        (CASCADE, "deit-s", "x101-64x4d"),
        (CASCADE, "r50", "swinv2-t"),
        (CASCADE, "swin-t", "deit-s"),
        (CASCADE, "swin-t", "swin-t-d4"),
        (CASCADE, "r50", "swin-t-lifted-d1"),
        ("atss_{}_fpn_3x_coco", "r50", "swin-t"),
        (UPERNET, "swin-t", "r101"),
        (UPERNET, "swin-t", "x101-32x4d"),
        (UPERNET, "r101", "swin-s"),
        ("reppoints-v2_{}_bifpn_3x_coco", "r50", "swin-t"),
    ],
)
def test_a_swap_turns_one_recipe_into_the_other(recipe, before, after):
    swapped = swap_backbone(recipe.format(before), after).to_dict()
    expected = load_config(recipe.format(after)).to_dict()
    assert swapped.pop("work_dir") == f"work_dirs/{recipe.format(before)}_{after}"
    del expected["work_dir"]
    assert swapped == expected


@pytest.mark.parametrize(
    ("before", "preset", "after"),
    [
        (
            "mmdet/retinanet/retinanet_r50-caffe_fpn_1x_coco",
            "swin-t",
            "mmdet/swin/retinanet_swin-t-p4-w7_fpn_1x_coco",
        ),
        ("mmdet/detr/detr_r50_8xb2-150e_coco", "r18", "mmdet/detr/detr_r18_8xb2-500e_coco"),
        (SEG_SWIN, "r50", "mmseg/upernet/upernet_r50_4xb4-160k_ade20k-512x512"),
        (PSPNET.format("r101"), "r50", PSPNET.format("r50")),
    ],
)
def test_a_swap_gives_the_toolboxes_own_model(before, preset, after):
    swapped, expected = swap_backbone(stock(before), preset), stock(after)
    assert layout(swapped) == layout(expected)
    for key in ("mean", "std", "bgr_to_rgb"):
        assert swapped.model.data_preprocessor[key] == expected.model.data_preprocessor[key]


def test_a_swap_turns_one_classifier_into_the_other():
    swapped = swap_backbone("swin-b_300e_in1k-224x224", "swin-t", pretrained=False)
    assert swapped.model == load_config("swin-t_300e_in1k-224x224").model


def test_exemptions_from_decay_keep_the_backbones_lower_rate():
    """mmdet lists them by hand, block by block."""
    swapped = swap_backbone(stock(MASK2FORMER.format("r50")), "swin-t")
    expected = rates_and_decays(stock(MASK2FORMER.format("swin-t-p4-w7-224")))
    assert rates_and_decays(swapped) == expected
    assert expected["backbone.stages.2.blocks.5.norm1.weight"] == (1e-5, 0)


@pytest.mark.parametrize(
    ("preset", "spared"),
    [
        ("swinv2-micro", ("norm", "cpb_mlp", "logit_scale")),
        ("deit-micro", ("norm", "pos_embed", "cls_token")),
        ("r-micro", (".bn", "downsample.1", "stem.1")),  # the recipe's key "norm" misses these
    ],
)
def test_each_family_gets_its_own_exemptions_and_the_heads_keep_theirs(preset, spared):
    settings = rates_and_decays(swap_backbone(stock(SEG_SWIN), preset))
    for name, (rate, decay) in settings.items():
        is_spared = name.startswith("backbone.") and any(word in name for word in spared)
        assert (rate, decay) == (6e-5, 0 if is_spared else 0.01), name


@pytest.mark.parametrize("preset", ["swin-micro-d4", "x-micro", "deit-micro"])
def test_images_of_five_bands_keep_their_channels_and_statistics(preset):
    statistics = {"mean": [1.0] * 5, "std": [2.0] * 5, "bgr_to_rgb": False}
    options = {f"model.data_preprocessor.{key}": value for key, value in statistics.items()}
    cfg = swap_backbone(load_config(MICRO, {**options, "model.backbone.in_channels": 5}), preset)
    assert probe.maps_of((1, 5, 64, 64), empty_model(cfg).backbone)[-1].stride == 32
    assert statistics.items() <= cfg.model.data_preprocessor.to_dict().items()


def test_data_does_not_excuse_another_models_normalisation():
    cfg = load_config(MICRO, {"model.data_preprocessor.std": [1, 1, 1]})
    cfg.adapted_to = {}
    assert swap_backbone(cfg, "r-micro").model.data_preprocessor.std == [58.395, 57.12, 57.375]


def test_freezing_stays_with_pretrained_weights_and_lost_rates_are_named(capsys):
    cfg = load_config(MICRO, {"model.backbone.frozen_stages": 2})
    cfg.optim_wrapper.paramwise_cfg.custom_keys |= {
        "backbone": {"lr_mult": 0.1},
        "backbone.stages.0": {"lr_mult": 0.01},
        "backbone.norm0": {"lr_mult": 0.1, "decay_mult": 0.0},
    }
    assert swap_backbone(cfg, "r18").model.backbone.frozen_stages == 2
    assert "frozen_stages" not in swap_backbone(cfg, "r18", pretrained=False).model.backbone
    said = capsys.readouterr().err
    assert "frozen_stages=2 went" in said
    assert "lr_mult of backbone.stages.0 went" in said


def test_a_dilated_segmentor_keeps_its_stride_with_a_swin(capsys):
    model = empty_model(swap_backbone(stock(PSPNET.format("r50")), "swin-micro"))
    maps = model.backbone.to_empty(device="cpu")(torch.zeros(1, 3, 64, 64))
    assert [each.shape[-1] for each in maps] == [16, 8, 8, 8]
    assert (model.decode_head.in_channels, model.auxiliary_head.in_channels) == (256, 128)
    assert "keeps its stride of 8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("head", "has_idle_parameters"),
    [
        ({"type": "FCNHead", "in_channels": 256}, True),
        ({"type": "UPerHead", "in_channels": [32, 64, 128, 256], "in_index": [0, 1, 2, 3]}, False),
    ],
)
def test_ddp_is_told_of_parameters_without_a_gradient(head, has_idle_parameters):
    cfg = load_config(MICRO, {"model.auxiliary_head": None})
    cfg.model.decode_head = {**head, "channels": 8, "num_classes": 2}
    cfg = swap_backbone(cfg, "swin-micro")
    with probe.in_scope("mmseg"):
        model = MODELS.build(cfg.model)
    model(torch.randn(2, 3, 32, 32)).sum().backward()
    assert any(each.grad is None for each in model.parameters()) == has_idle_parameters
    assert cfg.get("find_unused_parameters", False) == has_idle_parameters


def test_a_neck_that_reads_fixed_places_keeps_the_map_that_it_skips():
    config = stock("mmdet/nas_fcos/nas-fcos_r50-caffe_fpn_fcoshead-gn-head_4xb4-1x_coco")
    cfg = swap_backbone(config, "swin-micro")
    assert cfg.model.neck.in_channels == [32, 64, 128, 256]
    assert cfg.find_unused_parameters


def test_a_vits_pyramid_neck_and_layer_decay_go_with_it(capsys):
    cfg = swap_backbone(stock("mmseg/beit/beit-base_upernet_8xb2-160k_ade20k-640x640"), "r-micro")
    assert "neck" not in cfg.model
    assert "constructor" not in cfg.optim_wrapper
    assert cfg.model.decode_head.in_channels == [64, 128, 256, 512]
    warnings = capsys.readouterr().err
    assert "Feature2Pyramid is gone" in warnings
    assert "learn at one rate" in warnings


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("mmdet/faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco", "C4 detector"),
        ("mmdet/detectors/cascade-rcnn_r50-rfp_1x_coco", "RFP neck"),
        ("mmseg/setr/setr_vit-l-mla_8xb1-160k_ade20k-512x512", "MLANeck cannot take"),
        ("mmseg/unet/unet-s5-d16_fcn_4xb4-40k_drive-64x64", "strides 16, 8, 4, 2, 1"),
    ],
)
def test_a_model_that_needs_its_backbone_is_refused_with_the_reason(config, reason):
    with pytest.raises(ConfigError, match=f"Cannot put swin-t into .*{reason}"):
        swap_backbone(stock(config), "swin-t")


def test_a_fault_of_the_old_model_hides_no_fault_of_the_swap():
    cfg = load_config(MICRO, {"model.auxiliary_head.in_channels": 7})
    assert "fails as it does in the old model" in swap_backbone(cfg, "swin-micro").pretty_text
    with pytest.raises(ConfigError, match="the rest of the model does not work with it"):
        swap_backbone(cfg, "r-micro")


def test_other_refusals():
    with pytest.raises(ConfigError, match="needs an EquivariantSwin"):
        swap_backbone("equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128", "r-micro")
    with pytest.raises(ConfigError, match="default_scope is 'mmpose'"):
        swap_backbone(Config({"default_scope": "mmpose"}), "r50")
    with pytest.raises(ArgumentError, match="Did you mean 'swin-t'"):
        swap_backbone(MICRO, "Swin_T")


def test_the_resnets_weights_are_names_that_mmengine_knows():
    hub = json.loads((Path(mmengine.__file__).parent / "hub/openmmlab.json").read_text())
    presets = [*PRESETS.values(), *filter(None, (each.segmentation for each in PRESETS.values()))]
    names = {each.weights for each in presets if (each.weights or "").startswith("open-mmlab")}
    assert len(names) == 6
    assert {name.removeprefix("open-mmlab://") for name in names} <= set(hub)


@pytest.mark.parametrize("preset", ["swin-micro", "x-micro"])
def test_given_weights_reach_the_backbone(preset, tmp_path):
    with DefaultScope.overwrite_default_scope("mmseg"):
        source = randomise(MODELS.build(swap_backbone(MICRO, preset).model.backbone))
        torch.save(source.state_dict(), tmp_path / "own.pth")
        model = MODELS.build(swap_backbone(MICRO, preset, pretrained=tmp_path / "own.pth").model)
        model.init_weights()
    torch.testing.assert_close(model.backbone.state_dict(), source.state_dict())
    with pytest.raises(CheckpointError, match="does not fit this ResNet"):
        swap_backbone(MICRO, "r-micro", pretrained=tmp_path / "own.pth")


def test_a_random_resnet_is_not_frozen_and_the_old_models_weights_go(capsys):
    original = load_config("atss_r50_fpn_3x_coco", {"load_from": "atss.pth"})
    cfg = swap_backbone(original, "r18", pretrained=False)
    backbone = empty_model(cfg).backbone
    backbone.train()
    assert all(parameter.requires_grad for parameter in backbone.parameters())
    assert all(module.training for module in backbone.modules())
    assert (cfg.load_from, cfg.model.backbone.get("init_cfg")) == (None, None)
    assert "load_from held the old model's weights" in capsys.readouterr().err


def test_an_own_preset_is_written_out_as_text_and_the_original_stays(tmp_path):
    original = load_config(MICRO, {"model.backbone.with_cp": True})
    before = original.to_dict()
    flat = {"mean": [127.5] * 3, "std": [127.5] * 3, "bgr_to_rgb": True}
    preset = Preset("mine\nraise {{$HOME:x}}", PRESETS["swin-micro"].backbone, None, flat)
    cfg = swap_backbone(original, preset, embed_dims=16)
    assert original.to_dict() == before
    assert cfg.model.backbone.with_cp
    assert cfg.model.decode_head.in_channels == [16, 32, 64, 128]
    assert cfg.model.data_preprocessor.mean == flat["mean"]
    cfg.dump(tmp_path / "mine.py")
    assert Config.fromfile(str(tmp_path / "mine.py")).to_dict() == cfg.to_dict()


def test_a_config_that_imports_its_classes(tmp_path):
    file = tmp_path / "imports.py"
    file.write_text(
        "from mmengine.runner import IterBasedTrainLoop\n"
        "from mmseg.models import EncoderDecoder, FCNHead, ResNet, SegDataPreProcessor\n"
        "default_scope = None\n"
        "train_cfg = dict(type=IterBasedTrainLoop, max_iters=1)\n"
        "model = dict(type=EncoderDecoder, data_preprocessor=dict(type=SegDataPreProcessor),\n"
        "    backbone=dict(type=ResNet, depth=18), test_cfg=dict(),\n"
        "    decode_head=dict(type=FCNHead, in_channels=512, channels=8, num_classes=3))\n"
    )
    swap_backbone(file, "swin-micro").dump(tmp_path / "swapped.py")
    cfg = load_config(tmp_path / "swapped.py")
    assert empty_model(cfg).decode_head.in_channels == 256
    assert cfg.train_cfg.type == "IterBasedTrainLoop"
