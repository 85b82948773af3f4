"""Files saved by the authors' code, against the outputs of that code."""

import pytest
import torch
from safetensors.torch import load_file

from mmswin import SwinTransformer, load_backbone
from mmswin.checkpoint.convert import convert
from mmswin.checkpoint.read import read_checkpoint
from tests.helpers import assert_all_close

GOLDEN = {"embed_dims": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8)}


def golden(assets, name):
    """The checkpoint's path, and the recorded inputs and outputs."""
    path = assets / "golden" / f"{name}.pth"
    return str(path), load_file(path.with_suffix(".safetensors"))


def tokens(maps):
    return [feature.flatten(2).transpose(1, 2) for feature in maps]


@pytest.mark.parametrize("name", ["classifier_v1", "classifier_v2"])
def test_classifier(assets, name):
    path, recorded = golden(assets, name)
    image = recorded["input"].float()
    expected = [recorded[key] for key in ("stage0", "stage1", "stage2", "normed")]
    assert_all_close(tokens(load_backbone(path)(image)), expected)
    assert_all_close(tokens(load_backbone(path, norm_indices=())(image))[3:], [recorded["stage3"]])


def test_detection_backbone(assets):
    path, recorded = golden(assets, "dense_backbone")
    configured = SwinTransformer(**GOLDEN, init_cfg={"type": "Pretrained", "checkpoint": path})
    configured.init_weights()
    for backbone in (configured.eval(), load_backbone(path)):
        for index in range(3):
            expected = [recorded[f"out{index}_{stage}"] for stage in range(4)]
            assert_all_close(backbone(recorded[f"input{index}"].float()), expected)


@pytest.mark.parametrize("name", ["classifier_v1", "classifier_v2", "cascade_mask_rcnn"])
def test_the_way_back_gives_the_authors_own_file(assets, tmp_path, name):
    path, _ = golden(assets, name)
    convert(path, tmp_path / "a.pth", "openmmlab")
    convert(tmp_path / "a.pth", tmp_path / "b.pth", "microsoft")
    original, returned = (read_checkpoint(f).model_tensors() for f in (path, tmp_path / "b.pth"))
    expected = {key: value for key, value in original.items() if not key.endswith("attn_mask")}
    torch.testing.assert_close(returned, expected, atol=1e-6, rtol=0)
