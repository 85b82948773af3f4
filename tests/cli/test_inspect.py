import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS

import mmswin
from tests.checkpoint.libraries import image, ours, prefixed, save, torchvision_swin
from tests.equivariant.helpers import small_swin
from tests.helpers import assert_all_close


def built_from(text):
    backbone = MODELS.build(Config.fromstring(text, ".py").backbone)
    backbone.init_weights()
    return backbone.eval()


@pytest.mark.parametrize("version", [1, 2])
@torch.no_grad()
def test_the_printed_config_reproduces_the_model(tmp_path, cli, version):
    twin = torchvision_swin(version)
    text = cli("inspect", save(twin.model.state_dict(), tmp_path / 'it\'s "a"\n\\b.pth'))
    assert f"Swin V{version} (width 8, depths 2/2/2/2, heads 1/2/2/4), classifier of 5" in text
    assert "torchvision layout" in text
    assert_all_close(built_from(text)(image(96, 160)), twin.features(image(96, 160)))


def test_a_heads_bias_alone_is_no_classifier(tmp_path, cli):
    state = torchvision_swin(1).model.state_dict()
    del state["head.weight"]
    text = cli("inspect", save(state, tmp_path / "a.pth"))
    assert "backbone without a head" in text
    assert "other modules: head" in text


@torch.no_grad()
def test_one_of_two_backbones(tmp_path, cli):
    source = ours(out_indices=(1, 3))
    state = prefixed("a.", source.state_dict()) | prefixed("b.", ours(seed=1).state_dict())
    path = save({"state_dict": state, "optimizer": {}}, tmp_path / "a.pth")
    assert "Choose one with prefix" in cli("inspect", path, fails=True)
    text = cli("inspect", path, "--prefix", "a")
    assert f"{sum(p.numel() for p in source.parameters()):,} parameters, float32" in text
    assert "state_dict, optimizer" in text
    assert_all_close(built_from(text)(image(40)), source(image(40)))


@pytest.mark.parametrize(
    "changes",
    [
        {"window_size": 4, "num_heads": (16, 32)},
        {"group": "C4", "norm": "slice", "cross_weights": False, "mlp_ratio": 1.5},
        {"group": "D1", "lift": True, "cross_weights": True, "output": "invariant"},
        {"attention": "coupled", "window_size": 5, "num_heads": (2, 2), "patch_norm": False},
        {"attention": "irrepwise", "group": "D2", "out_indices": (1,)},
        {"version": 2},
    ],
)
@torch.no_grad()
def test_an_equivariant_swin_is_described_and_loaded(tmp_path, cli, changes):
    source = small_swin(**changes).float()
    backbone = {"type": f"mmswin.{type(source).__name__}", "output": source.output}
    state = prefixed("backbone.", source.state_dict()) | {"neck.weight": torch.zeros(2)}
    meta = {"cfg": f"model = dict(backbone={backbone})"}
    path = save({"state_dict": state, "meta": meta}, tmp_path / "a.pth")
    text = cli("inspect", path)
    assert f" to {source.group}; each orientation a Swin" in text
    assert f"{sum(p.numel() for p in source.parameters()):,} parameters" in text
    assert_all_close(built_from(text)(image(21, 42)), source(image(21, 42)))
    assert_all_close(mmswin.load_backbone(path)(image(21, 42)), source(image(21, 42)))


@torch.no_grad()
def test_so_is_an_equivariant_vit_described(tmp_path, cli):
    source = mmswin.EquivariantViT("D3", img_size=24, num_classes=4, depth=1).eval()
    text = cli("inspect", save(source.state_dict(), tmp_path / "a.pth"))
    assert "ViT, equivariant to D3" in text
    assert_all_close(built_from(text)(image(24)), source(image(24)))


def test_what_the_file_does_not_show_is_left_to_fill_in(tmp_path, cli):
    text = cli("inspect", save(ours(2).state_dict(), tmp_path / "a.pth"))
    assert "window_size=...,  # fill in" in text


def test_a_bad_file_gives_a_message(tmp_path, cli):
    (tmp_path / "a.pth").write_text("<html>")
    assert cli("inspect", tmp_path / "a.pth", fails=True).startswith(f"error: {tmp_path}/a.pth is")
