"""Exporting on a torch that has dropped its TorchScript exporter."""

import pytest
import torch
from mmengine.registry import DefaultScope

import mmswin
from mmswin.errors import ExportError
from mmswin.export import recording
from mmswin.runs.config import load_config
from mmswin.runs.trained import build_model
from tests.export.files import OnnxFile
from tests.helpers import assert_all_close, randomise


@pytest.fixture(autouse=True)
def _without_torchscript(monkeypatch):
    def export(*arguments, dynamo=True, **options):
        if not dynamo:
            raise NotImplementedError("The TorchScript exporter has been removed.")
        return current(*arguments, **options)

    pytest.importorskip("onnxscript")
    current = torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", export)
    recording.has_torchscript_exporter.cache_clear()
    yield
    recording.has_torchscript_exporter.cache_clear()


@pytest.mark.slow
def test_one_file_serves_every_size(tmp_path):
    model = randomise(mmswin.SwinTransformer(embed_dims=8, depths=(2,), num_heads=(2,))).eval()
    file = OnnxFile(mmswin.export_onnx(model, tmp_path / "a.onnx").path)
    assert file.shapes == {
        "image": ["batch", 3, "height", "width"],
        "map0": ["batch", 8, "height0", "width0"],
    }
    for image in (torch.randn(1, 3, 1, 1), torch.randn(3, 3, 29, 57)):
        assert_all_close(file(image), model(image))


def test_a_detector_is_refused_with_the_remedy(tmp_path):
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = build_model(load_config("cascade-mask-rcnn_swin-micro_fpn_shapes"))
    with pytest.raises(ExportError, match=r"needs the TorchScript exporter.*torch 2\.14"):
        mmswin.export_onnx(model, tmp_path / "a.onnx")
