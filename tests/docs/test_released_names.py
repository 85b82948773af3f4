"""What the docs of 0.1.0 name, and what its saved configs hold, is still defined where it was."""

import inspect
from importlib import import_module

import pytest

import mmswin
from tests.docs.pages import registered

TOP_LEVEL = """DeiT EquivariantSwin EquivariantSwinV2 EquivariantViT SwinTransformer
    SwinTransformerV2 WindowGeometry export_onnx load_backbone swap_backbone window_attention"""
REGISTERED = """BiFPN CheckpointHook ComposingConstructor DeiT EpochLoop EquivariantEncoderDecoder
    EquivariantFCNHead EquivariantSwin EquivariantSwinV2 EquivariantUPerHead EquivariantViT
    GlobalAttentionFPN HybridTaskCascadeRoIHead ImageNet22K InstaBoost ListedPairs LoadImage
    LoadMaskAnnotations MixedPrecisionOptimWrapper NearestPointAssigner PretrainedHeadHook
    RepPointsV2Head ShardedModel SplitFolders StepLoop SwinTransformer SwinTransformerV2"""
HOMES = {
    "compare": "Preset",
    "compat": "activate",
    "data.imagenet": "ImageNet22K",
    "det.htc": "GlobalAttentionFPN HybridTaskCascadeRoIHead InstaBoost",
    "det.reppoints": "BiFPN NearestPointAssigner RepPointsV2Head",
    "det.tta": "MultiViewDetector",
    "equivariant.groups": "GSet Group Representation",
    "equivariant.layers": "FourierActivation IrrepLinear IrrepNorm",
    "errors": "ArgumentError BackendError CheckpointError ConfigError DataError MMSwinError "
    "MissingOperatorError RunError SetupError UnknownArgumentError",
    "export": "paste_masks",
    "ops": "backend_refusals",
    "runs.catalog": "find_config",
    "runs.pretrained_head": "PretrainedHeadHook",
    "seg": "EquivariantEncoderDecoder EquivariantFCNHead EquivariantUPerHead",
}


def test_top_level_names():
    assert [name for name in TOP_LEVEL.split() if not callable(getattr(mmswin, name, None))] == []


def test_registered_types():
    assert [name for name in REGISTERED.split() if not inspect.isclass(registered(name))] == []


@pytest.mark.parametrize(("home", "names"), HOMES.items(), ids=HOMES)
def test_names_are_defined_in_their_homes_and_not_forwarded(home, names):
    module = import_module(f"mmswin.{home}")
    for name in names.split():
        assert f"{getattr(module, name).__module__}.".startswith(f"{module.__name__}."), name
