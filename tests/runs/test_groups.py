"""Each parameter's rate and decay."""

import re

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from torch import nn

import mmswin
from mmswin.errors import ConfigError
from mmswin.runs.config import load_config
from tests.helpers import SMALL

RATE, DECAY = 1e-3, 0.05


class Model(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        self.head = nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4))


def recipe(**rules):
    """The shipped recipes' optimiser, with further rules."""
    changes = {"optimizer": {"lr": RATE, "weight_decay": DECAY}, "paramwise_cfg": rules}
    cfg = load_config("upernet_swin-t_160k_ade20k-512x512")
    cfg.merge_from_dict({"optim_wrapper": changes})
    return cfg.optim_wrapper


def settings_of(model, optim_wrapper):
    groups = build_optim_wrapper(model, optim_wrapper).optimizer.param_groups
    found = {each: (g["lr"], g["weight_decay"]) for g in groups for each in g["params"]}
    assert len(found) == sum(len(group["params"]) for group in groups)
    return {name: found[each] for name, each in model.named_parameters() if each in found}, groups


def swin_layer(name):
    """From 0 for the embedding to 9 for what follows the eight blocks."""
    if match := re.match(r"backbone\.stages\.(\d)\.(?:blocks\.(\d)|downsample)", name):
        return 2 * int(match[1]) + int(match[2] or 1) + 1
    return 0 if re.match(r"backbone\.(patch_embed|absolute_pos_embed)", name) else 9


@pytest.mark.parametrize("kind", ["SwinTransformer", "SwinTransformerV2", "EquivariantSwinV2"])
def test_all_rules_compose(kind):
    model = Model(getattr(mmswin, kind)(**SMALL, use_abs_pos_embed=True))
    rules = {
        "backbone_lr_mult": 0.1,
        "layer_decay_rate": 0.8,
        "bias_lr_mult": 2,
        "custom_keys": {
            "stages.2": {"lr_mult": 3},
            "stages.2.blocks.1.attn": {"decay_mult": 0.5},
            "stages.2.blocks.1.ffn": {"lr_mult": 5},
            "head": {"lr_mult": 7},
        },
    }
    settings, groups = settings_of(model, recipe(**rules))
    exempt = {f"backbone.{name}" for name in model.backbone.no_weight_decay()}
    exempt |= {"head.1.weight", "head.1.bias"}
    for name, _ in model.named_parameters():
        rate = RATE * 0.8 ** (9 - swin_layer(name)) * (7 if name.startswith("head") else 0.1)
        rate *= 5 if "stages.2.blocks.1.ffn" in name else 3 if "stages.2" in name else 1
        rate *= 2 if name.endswith(".bias") and not re.search(r"norm|head\.1", name) else 1
        decay = 0 if name in exempt else DECAY * (0.5 if "2.blocks.1.attn" in name else 1)
        assert settings[name] == pytest.approx((rate, decay), rel=1e-12), name
    assert len(groups) == len(set(settings.values()))


def test_mmengine_alone_would_decay_the_norms_of_a_slower_backbone():
    model = Model(mmswin.SwinTransformer(**SMALL))
    ours = recipe(custom_keys={"backbone": {"lr_mult": 0.1}})
    stock = {**ours, "constructor": "DefaultOptimWrapperConstructor"}
    norm, table = "backbone.norm0.weight", "backbone.stages.0.blocks.0.attn.w_msa.relative_"
    table += "position_bias_table"
    assert [settings_of(model, stock)[0][name] for name in (norm, table)] == [
        (RATE * 0.1, DECAY),
        (RATE, 0),
    ]
    assert {settings_of(model, ours)[0][name] for name in (norm, table)} == {(RATE * 0.1, 0)}


def test_layer_decay_is_mmpretrains():
    models = pytest.importorskip("mmpretrain.models")
    model = Model(mmswin.SwinTransformer(**SMALL))
    arch = {key: SMALL[key] for key in ("embed_dims", "depths", "num_heads")}
    theirs = models.SwinTransformer(arch=arch)
    for name, (rate, _) in settings_of(model, recipe(layer_decay_rate=0.7))[0].items():
        layer, layers = theirs.get_layer_depth(name, "backbone.")
        assert rate == pytest.approx(RATE * 0.7 ** (layers - 1 - layer)), name


@pytest.mark.parametrize(
    "name",
    [
        "cascade-mask-rcnn_swinv2-t_fpn_3x_coco",
        "upernet_r101_160k_ade20k-512x512",
        "equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128",
    ],
)
def test_a_recipe_has_mmengines_settings_in_a_few_groups(name):
    cfg = load_config(name)
    with torch.device("meta"), DefaultScope.overwrite_default_scope(cfg.default_scope):
        model = MODELS.build(cfg.model)
    settings, groups = settings_of(model, cfg.optim_wrapper)
    stock = {**cfg.optim_wrapper, "constructor": "DefaultOptimWrapperConstructor"}
    assert settings == settings_of(model, stock)[0]
    assert len(groups) <= 3


def test_vits_and_resnets_have_layers_too():
    from mmdet.models import ResNet

    from mmswin.backbones import DeiT

    deit = DeiT(embed_dims=8, num_layers=4, num_heads=1)
    settings, _ = settings_of(Model(deit), recipe(layer_decay_rate=0.5))
    undecayed = {name for name, (_, decay) in settings.items() if decay == 0}
    assert undecayed >= {f"backbone.{name}" for name in deit.no_weight_decay()}
    for name, (rate, _) in settings.items():
        block = re.match(r"backbone\.blocks\.(\d)", name)
        steps = 4 - int(block[1]) if block else 5 * bool(re.search("embed|cls_token", name))
        assert rate == RATE * 0.5**steps, name

    resnet = ResNet(18, base_channels=4, frozen_stages=1)
    settings, _ = settings_of(Model(resnet), recipe(layer_decay_rate=0.5))
    assert "backbone.layer1.1.conv1.weight" not in settings
    assert settings["backbone.layer2.0.downsample.1.bias"] == (RATE * 0.5**6, 0)
    assert settings["backbone.layer4.1.conv2.weight"] == (RATE * 0.5, DECAY)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"layer_decay": 0.9}, "Did you mean 'layer_decay_rate'"),
        ({"layer_decay_rate": 9}, "at most 1"),
        ({"backbone_lr_mult": "0,1"}, "must be a number"),
        ({"custom_keys": {"backbone": 0.1}}, r"dict\(lr_mult"),
        ({"custom_keys": {"backbone": {"stages": {"lr_mult": 2}}}}, "in quotes"),
        ({"layer_decay_rate": 0.9}, "made of blocks"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(rules, message):
    with pytest.raises(ConfigError, match=message):
        build_optim_wrapper(Model(nn.Linear(1, 1)), recipe(**rules))
