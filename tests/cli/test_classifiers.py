"""The equivariant ViT's configs, through the commands."""

import json
import re

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

from mmswin.equivariant.layers import IrrepNorm
from mmswin.runs.catalog import shipped_configs

pytest.importorskip("mmpretrain")

GROUPS = ("c1", "d1", "c4", "d4", "c6", "d6")


def small(group="d4", width=24, features=18):
    return [
        f"vit-{group}_patternnet-256x256",
        "--cfg-options",
        *(f"model.backbone.{each}" for each in ("depth=1", "patch_size=32", f"embed_dims={width}")),
        f"model.head.in_channels={features}",
    ]


@pytest.mark.parametrize("group", GROUPS)
def test_the_configs_have_the_papers_setup(group):
    cfg = Config.fromfile(shipped_configs()[f"vit-{group}_patternnet-256x256"])
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        model = MODELS.build(cfg.model)
    design = model.backbone.design
    assert (design.group, design.depth, design.num_heads) == (group.upper(), 6, 3)
    patches = 217 if "6" in group else 256
    assert len(model.backbone.grid.centres) == len(model.backbone.grid.offsets) == patches
    assert model.head.fc.weight.shape == (38, model.backbone.out_channels)
    assert 450_000 < sum(each.numel() for each in model.parameters()) < 550_000

    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    settings = {id(each): (g["lr"], g["weight_decay"]) for g in groups for each in g["params"]}
    free = model.backbone.no_weight_decay()
    for name, parameter in model.backbone.named_parameters():
        assert settings[id(parameter)] == (1e-3, 0 if name in free else 0.05), name


@pytest.fixture
def folders(tmp_path):
    noise = np.random.default_rng(0)
    for channel, name in enumerate(("red", "green", "blue")):
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(10):
            pixels = noise.integers(0, 100, (16, 16, 3), dtype=np.uint8)
            pixels[..., channel] += 120
            Image.fromarray(pixels).save(tmp_path / "set" / name / f"{number}.png")
    loaders = [f"{split}_dataloader" for split in ("train", "val", "test")]
    settings = ("num_workers=0", "persistent_workers=False", "batch_size=8")
    return ["data_root=set", *(f"{loader}.{each}" for loader in loaders for each in settings)]


@pytest.mark.slow
def test_train_test_check_and_restrict(cli, folders):
    run = [*small(), *folders, "model.head.num_classes=3"]
    cli("train", *run, "train_cfg.max_epochs=8", "optim_wrapper.optimizer.lr=0.02", "--work-dir=w")
    name, *options = run
    assert re.search(r"top1\W+100", cli("test", name, "w/epoch_8.pth", *options))
    assert "model is equivariant to D4" in cli(
        "check-equivariance", name, "w/epoch_8.pth", *options
    )

    options += ["model.backbone.group=C4"]
    assert "restricted_from=['D4']" in cli("test", name, "w/epoch_8.pth", *options, fails=True)
    options += ["model.backbone.restricted_from=D4"]
    assert re.search(r"top1\W+100", cli("test", name, "w/epoch_8.pth", *options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.head.num_classes=38", "model.head.num_classes is 38, but the training data has 3"),
        ("model.head.in_channels=24", "Set model.head.in_channels=18"),
        ("model.backbone.num_classes=3", "model.backbone.num_classes=None"),
        ("model.backbone.group=D6", "Use grid='hexagonal'"),
    ],
)
def test_mistakes_stop_training_at_once(cli, folders, change, message):
    assert message in " ".join(cli("train", *small(), *folders, change, fails=True).split())


def report(cli, *arguments, fails=False):
    printed = cli("check-equivariance", *arguments, "--json", fails=fails)
    return json.JSONDecoder().raw_decode(printed)[0]


def test_a_hexagonal_check_separates_samples_from_interpolation(cli):
    errors = report(cli, *small("d6", 36, 24))["errors"]
    assert len(errors) == 2 * 11 * 3
    for each in errors:
        moves_pixels = each["element"] in ("turn 180", "mirror 0", "mirror 90")
        assert each["interpolated"] == (each["moved"] == "image" and not moves_pixels)
        assert (1e-6 < each["error"] < 0.5) if each["interpolated"] else each["error"] < 1e-10


def test_the_check_fails_for_exactly_the_elements_outside_the_group(cli):
    found = report(cli, *small("c4", 24, 18), "--group=D4", fails=True)
    assert not found["equivariant"]
    for each in found["errors"]:
        assert (each["error"] > 1e-4) == each["element"].startswith("mirror")


def test_the_check_finds_a_broken_layer(cli, monkeypatch):
    def layer_norm(self, x):
        return torch.nn.functional.layer_norm(x, x.shape[-1:])

    monkeypatch.setattr(IrrepNorm, "forward", layer_norm)
    assert "NOT equivariant to D4" in cli("check-equivariance", *small(), fails=True)
