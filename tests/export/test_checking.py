"""A wrong export is never written, and nothing else is lost."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import mmswin
from mmswin.errors import ArgumentError, SetupError
from mmswin.export import ExportError, export_onnx
from tests.export.files import OnnxFile
from tests.helpers import assert_all_close, randomise

ONE = {"embed_dims": 8, "depths": (2,), "num_heads": (1,)}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / int(x.shape[0]), r"\[2, 3, 224, 224\] images it is wrong by"),
        (lambda x: x[:, :, : int(x.shape[2])], r"gives \[1, 3, 224, 320\] for \[1, 3, 256, 320\]"),
        (lambda x: x.reshape(-1, 3, int(x.shape[2]), 1), r"\[1, 3, 256, 320\] images it fails"),
        (lambda x: x + 2e-3 * (int(x.shape[3]) % 2), r"\[1, 3, 201, 333\] .* wrong by 0.002"),
        (lambda x: x if x.shape[3] > 28 else -x, r"\[3, 3, 70, 13\] images it is wrong"),
        (lambda x: x.log(), "NaN or infinite"),
        (lambda x: {"maps": x}, "must return a tensor"),
        (lambda x: torch.linalg.svdvals(x), "torch cannot export"),
    ],
)
def test_a_wrong_graph_leaves_the_older_file(function, message, tmp_path):
    path = tmp_path / "a.onnx"
    path.write_text("older")
    with pytest.raises(ExportError, match=message):
        export_onnx(Function(function), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "older"


def test_the_built_in_swin_is_caught(tmp_path):
    from mmdet.models.backbones import SwinTransformer as Builtin

    with pytest.raises(ExportError, match=r"failed its check.*type='mmswin.SwinTransformer'"):
        export_onnx(randomise(Builtin(**ONE, out_indices=(0,))), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_of_one_size_needs_that_size(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 5 * 6, 2))
    with pytest.raises(ExportError, match=r"(?s)itself fails on .*--size"):
        export_onnx(model, tmp_path / "a.onnx")
    file = OnnxFile(export_onnx(model, tmp_path / "new/a.onnx", size=(5, 6)).path)
    assert file.shapes == {"image": ["batch", 3, 5, 6], "output0": ["batch", 2]}
    image = torch.randn(7, 3, 5, 6)
    assert_all_close(file(image), [model(image)])


def test_the_module_and_the_random_state_stay_as_they_were(tmp_path):
    model = mmswin.SwinTransformer(**ONE, drop_rate=0.5, attn_backend="sdpa", with_cp=True)
    model, image = randomise(model).double(), torch.randn(1, 3, 30, 40)
    state, path = torch.get_rng_state(), tmp_path / "a.onnx"
    path.write_text("older")
    with torch.autocast("cpu"), torch.inference_mode():
        export_onnx(nn.DataParallel(model), path)
    assert torch.equal(state, torch.get_rng_state())
    assert model.training
    assert model.stages[0].blocks[0].attn.w_msa.backend == "sdpa"
    assert all(each.requires_grad and each.dtype == torch.double for each in model.parameters())
    assert_all_close(OnnxFile(path)(image), [model.eval()(image.double())[0].float()])


def test_adaptive_pooling_is_right_at_every_size(tmp_path):
    model = Function(lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, 6, (None, 3))])
    file = OnnxFile(export_onnx(model, tmp_path / "a.onnx").path)
    for size in range(1, 20):
        image = torch.randn(2, 3, size, 21 - size)
        assert_all_close(file(image), model(image), 1e-6)


def test_mistakes_are_named(tmp_path, monkeypatch):
    weights = tmp_path / "weights.pth"
    weights.write_text("precious")
    for path, message in [
        (weights, "not an .onnx"),
        (tmp_path, "folder"),
        (weights / "a", "write"),
    ]:
        with pytest.raises(ExportError, match=message):
            export_onnx(nn.ReLU(), path)
    assert weights.read_text() == "precious"
    with pytest.raises(ArgumentError, match="a module, then a path"):
        export_onnx("a.onnx", nn.ReLU())
    with pytest.raises(ArgumentError, match="size"):
        export_onnx(nn.ReLU(), tmp_path / "a.onnx", size=0)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[export\]'"):
        export_onnx(nn.ReLU(), tmp_path / "a.onnx")
