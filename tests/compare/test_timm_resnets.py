"""timm's ResNets and ResNeXts give timm's own features in each toolbox, or are refused."""

import json
from types import SimpleNamespace

import pytest
import torch
from mmengine.model import ImgDataPreprocessor
from mmengine.registry import MODELS
from safetensors.torch import save_file

from mmswin import swap_backbone
from mmswin.checkpoint.foreign import ForeignWeightsHook
from mmswin.compare import PRESETS, Preset, probe
from mmswin.errors import CheckpointError
from mmswin.runs.config import load_config
from mmswin.runs.weights import start_from
from tests.helpers import assert_all_close, randomise

timm = pytest.importorskip("timm")

CONFIGS = {
    "mmseg": "upernet_swin-micro_shapes",
    "mmdet": "cascade-mask-rcnn_swin-micro_fpn_shapes",
    "mmpretrain": "swin-t_300e_in1k-224x224",
}


def saved_by_timm(folder, name, mean=(0.485, 0.456, 0.406), **arguments):
    model = randomise(timm.create_model(name, num_classes=3, **arguments)).eval()
    for key, statistic in model.named_buffers():
        if "running" in key:
            statistic.uniform_(0.5, 1.5)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "pretrained_cfg": {"mean": mean, "std": (0.229, 0.224, 0.225)}}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def started(settings, scope, **preprocessor):
    """The backbone as a run's first step finds it."""
    with probe.in_scope(scope):
        model = torch.nn.ModuleDict({"backbone": MODELS.build(settings)})
        model.data_preprocessor = ImgDataPreprocessor(**preprocessor)
        hook, runner = ForeignWeightsHook(), SimpleNamespace(model=model, cfg={})
        hook.before_run(runner)
        model.backbone.init_weights()
        hook.before_train(runner)
    model.eval()
    return model.backbone


def assert_same_features(backbone, reference):
    image = torch.randn(1, 3, 45, 64)
    with torch.no_grad():
        ours = backbone(image)
        theirs = reference.forward_intermediates(image, intermediates_only=True)[-len(ours) :]
    assert_all_close(ours, theirs, 1e-5 * float(theirs[-1].abs().max()))


@pytest.mark.parametrize("scope", CONFIGS)
@pytest.mark.parametrize("name", ["resnet18", "resnet18d"])
def test_the_stem_and_normalisation_follow_the_weights(scope, name, tmp_path):
    reference = saved_by_timm(tmp_path, name, mean=(0.5, 0.5, 0.5))
    cfg = swap_backbone(CONFIGS[scope], "r18", pretrained=tmp_path)
    assert_same_features(started(cfg.model.backbone, scope), reference)
    assert cfg.get("data_preprocessor", cfg.model.get("data_preprocessor")).mean == [127.5] * 3


@pytest.mark.parametrize("scope", CONFIGS)
def test_a_resnext_with_pooled_shortcuts_loads_from_one_file(scope, tmp_path):
    narrow = {"cardinality": 2, "base_width": 8}
    reference = saved_by_timm(tmp_path, "resnext50d_32x4d", **narrow)
    preset = Preset("x", {"type": "ResNeXt", "depth": 50, "groups": 2, "base_width": 8})
    cfg = swap_backbone(CONFIGS[scope], preset, pretrained=tmp_path / "model.safetensors")
    assert_same_features(started(cfg.model.backbone, scope), reference)


def test_weights_for_training_fit_a_config_with_another_stem_and_normalisation(
    tmp_path, monkeypatch
):
    reference = saved_by_timm(tmp_path, "resnet18")
    cfg = swap_backbone(CONFIGS["mmseg"], "r18")
    assert cfg.model.backbone.type == "ResNetV1c"
    cfg.model.data_preprocessor.update(std=[1, 1, 1], bgr_to_rgb=False)
    start_from(cfg, str(tmp_path))
    assert_same_features(started(cfg.model.backbone, "mmseg"), reference)
    assert cfg.model.data_preprocessor.std == [58.395, 57.12, 57.375]
    assert cfg.model.data_preprocessor.bgr_to_rgb

    said = []
    monkeypatch.setattr("mmswin.checkpoint.foreign.print_log", lambda text, **_: said.append(text))
    for std in (cfg.model.data_preprocessor.std, [1, 1, 1]):
        started(cfg.model.backbone, "mmseg", mean=cfg.model.data_preprocessor.mean, std=std)
    (warning,) = said
    assert "std=[58.395, 57.12, 57.375]" in warning


@pytest.mark.parametrize(
    ("name", "backbone", "message"),
    [
        ("resnet18", {"type": "ResNetV1c"}, "stem.0.weight.* depth=18, deep_stem=False"),
        ("resnet34", {}, "no place for .* layer1.2.* depth=34"),
        ("seresnet18", {}, "no place for .*se.fc1.weight"),
        ("resnetblur18", {}, "smooths its maps"),
        ("resnet50", {"depth": 50, "style": "caffe"}, "style='pytorch'"),
    ],
)
def test_weights_that_would_compute_something_else_stop_the_run(name, backbone, message, tmp_path):
    saved_by_timm(tmp_path, name)
    init_cfg = {"type": "Pretrained", "checkpoint": str(tmp_path)}
    with pytest.raises(CheckpointError, match=message):
        started({"type": "ResNet", "depth": 18, "init_cfg": init_cfg, **backbone}, "mmseg")


def test_a_config_that_starts_from_the_hub_gets_its_rivals_from_there():
    recipe = load_config("upernet_swin-t_finetune")
    assert swap_backbone(recipe, "swin-t").model == recipe.model
    backbone = swap_backbone(recipe, "r18").model.backbone
    assert backbone.frozen_stages == recipe.model.backbone.frozen_stages
    assert (backbone.type, backbone.init_cfg.checkpoint) == ("ResNet", "timm/resnet18.a1_in1k")
    named = {preset.hub.removeprefix("timm/") for preset in PRESETS.values() if preset.hub}
    assert named <= set(timm.list_pretrained())
