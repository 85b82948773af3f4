"""What does not fit is refused by name, and the model stays as it was."""

import gzip
import os
import pickle
import sys
import types
import zipfile
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import ConfigDict
from safetensors.torch import save as safetensors_bytes

from mmswin import load_backbone
from mmswin.checkpoint.read import read_checkpoint
from mmswin.checkpoint.unpickling import skipped_in
from mmswin.errors import CheckpointError
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import assert_same_state, ours, save, snapshot

STATE = snapshot(ours())
OWN = "Swin V1 (width 8, depths 2/2/2/2, heads 1/2/2/4)"


def refusal(path, **options):
    reset = {"type": "Constant", "layer": "Linear", "val": 0}
    backbone = ours(seed=9, init_cfg=[reset, {"type": "Pretrained", "checkpoint": path}], **options)
    before = snapshot(backbone)
    with pytest.raises(CheckpointError) as caught:
        backbone.init_weights()
    assert_same_state(backbone.state_dict(), before)
    assert str(path) in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("file", "model", "reason"),
    [
        ({}, {"depths": (2, 2, 6, 2)}, "too shallow"),
        ({"depths": (2, 2, 6, 2)}, {}, "too deep"),
        ({}, {"depths": (2, 2, 2)}, "too deep"),
        ({"out_indices": (0, 1, 2)}, {}, "too shallow"),
        ({"depths": (1, 3, 2, 2)}, {}, "arranged differently"),
        ({"embed_dims": 16}, {}, "another width, embed_dims=16"),
        ({"version": 2}, {}, "type='mmswin.SwinTransformerV2'"),
        ({}, {"version": 2}, "type='mmswin.SwinTransformer'"),
        ({"num_heads": (1, 2, 4, 8)}, {}, "num_heads=(1, 2, 4, 8)"),
        ({"mlp_ratio": 2}, {}, "mlp_ratio=2"),
        ({"patch_size": 2}, {}, "patch_size=(2, 2)"),
        ({"qkv_bias": False}, {}, "qkv_bias=False"),
        ({}, {"patch_norm": False}, "patch_norm=True"),
        ({"use_abs_pos_embed": True}, {}, "use_abs_pos_embed=True"),
        ({"in_channels": 13}, {}, "in_channels=13"),
    ],
    ids=str,
)
def test_another_architecture(tmp_path, file, model, reason):
    state = ours(**file).state_dict()
    message = refusal(save(state, tmp_path / "a.pth"), **model)
    assert reason in message
    assert "checkpoint: Swin V" in message
    assert "backbone:   Swin V" in message

    backbone = ours(seed=9, **model)
    backbone.load_state_dict(before := snapshot(backbone))
    with pytest.raises(CheckpointError, match="does not fit"):
        backbone.load_state_dict(state, strict=False)
    assert_same_state(backbone.state_dict(), before)


@given(key=st.sampled_from(sorted(authors_layout(STATE))))
def test_any_one_missing_tensor(key):
    state = authors_layout(STATE)
    del state[key]
    with pytest.raises(CheckpointError):
        ours().load_state_dict(state, strict=False)


@pytest.mark.parametrize("layout", [dict, authors_layout])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_weights(tmp_path, layout, value):
    state = layout({key: tensor.clone() for key, tensor in STATE.items()})
    state["norm2.bias"][3] = value
    assert "NaN or infinite values in norm2.bias" in refusal(save(state, tmp_path / "a.pth"))
    with pytest.raises(CheckpointError, match="NaN or infinite"):
        ours().load_state_dict(state)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"layers.1.blocks.0.gamma_1": torch.ones(16)}, "also layers.1.blocks.0.gamma_1"),
        ({"patch_embed.proj.weight": torch.ones(8, 3, 2, 4, 4)}, "not the shapes of a Swin for"),
        ({"layers.0.blocks.1.mlp.fc1.bias": torch.ones(3)}, "mlp.fc1.bias has shape [3]"),
        ({"layers.0.downsample.norm.bias": torch.ones(3)}, "not its shapes"),
        ({"layers.0.blocks.1.attn.proj.weight": torch.ones(8, 8).char()}, "quantised"),
        ({"layers.0.blocks.1.attn.relative_position_bias_table": torch.ones(21, 1)}, "square"),
    ],
)
def test_variants_of_swin(tmp_path, changes, reason):
    assert reason in refusal(save(authors_layout(STATE) | changes, tmp_path / "a.pth"))


def test_a_resnet(tmp_path):
    state = (
        pytest.importorskip("torchvision.models")
        .ResNet(sys.modules["torchvision.models.resnet"].BasicBlock, [1, 1, 1, 1])
        .state_dict()
    )
    message = refusal(save(state, tmp_path / "a.pth"))
    assert "not a Swin checkpoint" in message
    assert "ResNet" in message
    assert OWN in message


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>404</html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (gzip.compress(b"weights"), "Unpack"),
        (pickle.dumps({"model": {}}), "plain pickle"),
        (b"Not Found", "starts with b'Not Found'"),
        (safetensors_bytes(STATE)[:-9], "truncated"),
        (safetensors_bytes({}), "holds no tensors"),
    ],
    ids=range(8),
)
def test_what_is_no_checkpoint(tmp_path, content, reason):
    (tmp_path / "a.pth").write_bytes(content)
    assert reason in refusal(tmp_path / "a.pth")


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_truncated(tmp_path, is_zip, share):
    path = tmp_path / "a.pth"
    torch.save(STATE, path, _use_new_zipfile_serialization=is_zip)
    assert_same_state(read_checkpoint(path).content, STATE)
    os.truncate(path, int(share * path.stat().st_size))
    assert "truncated" in refusal(path)


def test_other_things_in_torch_files(tmp_path):
    assert "holds no tensors" in refusal(save({"state_dict": {}}, tmp_path / "empty.pth"))
    assert "pickled Tensor" in refusal(save(torch.ones(2), tmp_path / "tensor.pth"))
    module = torch.nn.Linear(2, 2)
    assert "linear.Linear, not a dict" in refusal(save(module, tmp_path / "module.pth"))
    assert "state_dict()" in refusal(save({"model": module}, tmp_path / "nested.pth"))
    with zipfile.ZipFile(tmp_path / "nested.pth", "a") as archive:
        archive.writestr("nested/constants.pkl", b"")
    assert "TorchScript" in refusal(tmp_path / "nested.pth")
    with zipfile.ZipFile(tmp_path / "folder.zip", "w") as archive:
        archive.write(tmp_path / "empty.pth", "empty.pth")
    assert "Unpack" in refusal(tmp_path / "folder.zip")


def test_wrong_paths(tmp_path):
    save(STATE, tmp_path / "epoch_12.pth")
    assert "Did you mean 'epoch_12.pth'?" in refusal(tmp_path / "epoch12.pth")
    assert f"such as {tmp_path / 'epoch_12.pth'}" in refusal(tmp_path)
    assert "unknown scheme" in refusal("htp://127.0.0.1/a.pth")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_code_is_run(tmp_path, is_zip):
    content = {"model": STATE, "extra": [MakesFolder(tmp_path / "ran")]}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
    assert_same_state(load_backbone(tmp_path / "a.pth").state_dict(), STATE)
    assert not (tmp_path / "ran").exists()
    torch.load(tmp_path / "a.pth", weights_only=False)
    assert (tmp_path / "ran").exists()


def test_a_file_cannot_modify_the_classes_that_it_may_use(tmp_path):
    # Protocol 2: Counter, then BUILD with the attributes (None, {'marked': 1}).
    (tmp_path / "a.pth").write_bytes(b"\x80\x02ccollections\nCounter\nN}Vmarked\nK\x01s\x86b.")
    assert "tries to modify a class" in refusal(tmp_path / "a.pth")
    assert not hasattr(Counter, "marked")


def test_a_config_whose_class_is_absent(tmp_path, monkeypatch):
    """The authors' classifiers hold a yacs config, a dict subclass with attributes."""
    module = types.ModuleType("absent_yacs")
    module.CfgNode = type("CfgNode", (dict,), {"__module__": module.__name__})
    config = module.CfgNode(MODEL=module.CfgNode(NAME="swin"))
    config.frozen = True
    data = {"accuracy": np.float64(81.2), "curve": np.arange(3), "tags": {"a"}, "raw": b"\xff"}
    data["meta"] = ConfigDict(classes=("cat",), nested={"milestones": Counter([8, 11])})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        path = save({"model": STATE, "config": config, **data}, tmp_path / "a.pth")
    content = read_checkpoint(path).content
    assert skipped_in(content) == {"absent_yacs.CfgNode"}
    np.testing.assert_equal({key: content[key] for key in data}, data)
    assert_same_state(content["model"], STATE)
