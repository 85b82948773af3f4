"""Using an exported file as its user would."""

import json

import pytest
import torch

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class OnnxFile:
    def __init__(self, path):
        onnx.checker.check_model(str(path))
        assert {opset.domain for opset in onnx.load(str(path)).opset_import} == {""}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(str(path), options)
        ends = (*self.session.get_inputs(), *self.session.get_outputs())
        self.shapes = {each.name: each.shape for each in ends}
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(value) for key, value in stored.items()}

    def __call__(self, image):
        return [torch.from_numpy(each) for each in self.session.run(None, {"image": image.numpy()})]

    def prepare(self, bgr):
        """From ``[C, H, W]`` pixels as a pipeline leaves them, by the metadata alone."""
        pixels = bgr.flip(0) if self.metadata["channel_order"] == "RGB" else bgr
        mean, std = (torch.tensor(self.metadata[key])[:, None, None] for key in ("mean", "std"))
        return ((pixels - mean) / std)[None]
