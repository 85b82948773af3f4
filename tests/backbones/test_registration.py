"""The one-word swap, from every toolbox and from none."""

import importlib
import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmswin import SwinTransformer
from tests.helpers import run_python


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks once for each toolbox")
def test_the_type_resolves_without_any_import_and_built_in_names_stay():
    toolboxes = [name for name in ("mmdet", "mmseg", "mmpretrain") if find_spec(name)]
    printed = run_python(f"""
        import gc, importlib, multiprocessing, sys
        gc.disable()
        import mmswin.compat
        mmswin.compat.activate()
        import mmengine.runner, torchvision  # what every toolbox spends most of its start on

        def check(toolbox):
            others = {{*{toolboxes}, "timm", "transformers"}} - {{toolbox}}
            sys.modules.update(dict.fromkeys(others))
            models = importlib.import_module(toolbox + ".registry").MODELS
            assert "mmswin.registry" not in sys.modules
            settings = dict(type="mmswin.SwinTransformer", depths=[1], _scope_=toolbox)
            assert type(models.build(settings)) is mmswin.SwinTransformer
            print("built in:", models.get("SwinTransformer").__module__, flush=True)

        for toolbox in {toolboxes}:
            child = multiprocessing.get_context("fork").Process(target=check, args=[toolbox])
            child.start()
            child.join()
    """).stdout
    assert re.findall(r"built in: (\w+)", printed) == toolboxes != [], printed


@pytest.mark.slow
def test_torch_and_mmengine_are_enough_and_importing_patches_nothing():
    absent = "mmcv mmdet mmseg mmpretrain torchvision timm typer safetensors huggingface_hub triton"
    run_python(
        f"""
        import gc, sys
        gc.disable()
        finders = list(sys.meta_path)
        import mmswin, mmswin.compat
        assert sys.meta_path == finders and "torch" not in sys.modules

        sys.modules.update(dict.fromkeys({absent!r}.split()))
        import torch
        from mmengine.registry import MODELS
        backbone = MODELS.build(dict(type="mmswin.SwinTransformer", depths=[2, 2]))
        backbone.init_weights()
        assert backbone(torch.zeros(1, 3, 32, 32))[1].shape == (1, 192, 4, 4)
        assert mmswin.compat.applied() == []
        """,
        start_up_hook=False,
    )


def test_an_mmpretrain_classifier_trains_on_it():
    pytest.importorskip("mmpretrain")
    from mmpretrain.registry import MODELS
    from mmpretrain.structures import DataSample

    model = MODELS.build(
        {
            "type": "ImageClassifier",
            "_scope_": "mmpretrain",
            "backbone": {"type": "mmswin.SwinTransformer", "depths": [1, 1], "out_indices": (-1,)},
            "neck": {"type": "GlobalAveragePooling"},
            "head": {"type": "LinearClsHead", "num_classes": 5, "in_channels": 192},
        }
    )
    model.loss(torch.randn(1, 3, 32, 32), [DataSample().set_gt_label(2)])["loss"].backward()
    assert model.backbone.patch_embed.projection.weight.grad.abs().sum() > 0


def swin_settings(value):
    if isinstance(value, dict):
        if value.get("type") == "SwinTransformer":
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from swin_settings(item)


def configs_that_may_use_swin(folder):
    """Those that name the class, and those that inherit from one that may."""
    texts = {file: file.read_text() for file in folder.rglob("*.py")}
    found = {file for file, text in texts.items() if "SwinTransformer" in text}
    while heirs := {
        file for file in texts.keys() - found if any(base.name in texts[file] for base in found)
    }:
        found |= heirs
    return sorted(found)


@pytest.mark.slow
@pytest.mark.parametrize(("toolbox", "least"), [("mmdet", 60), ("mmseg", 15)])
def test_every_config_in_the_wheel_accepts_the_swap(toolbox, least):
    folder = Path(importlib.import_module(toolbox).__file__).parent / ".mim" / "configs"
    models = importlib.import_module(f"{toolbox}.registry").MODELS
    backbones = [
        settings
        for file in configs_that_may_use_swin(folder)
        for settings in swin_settings(Config.fromfile(file, import_custom_modules=False).to_dict())
    ]
    assert len(backbones) >= least
    with DefaultScope.overwrite_default_scope(toolbox):
        for settings in {str({**each, "init_cfg": None}): each for each in backbones}.values():
            with torch.device("meta"):
                ours = models.build({**settings, "type": "mmswin.SwinTransformer"})
            assert isinstance(ours, SwinTransformer)
            stages = settings.get("out_indices", range(4))
            assert ours.out_channels == tuple(settings["embed_dims"] << stage for stage in stages)
