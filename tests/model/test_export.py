"""With `--end-to-end`, ONNX Runtime alone gives what `predict` does."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

import mmswin
from mmswin.errors import ArgumentError, ExportError
from mmswin.export import resizing
from tests.data import sets
from tests.model import runs

onnxruntime = pytest.importorskip("onnxruntime")
STEPS = [
    {"type": "Resize", "scale": (133, 80), "keep_ratio": True},
    {"type": "Resize", "scale": (50, 70)},
    {"type": "Resize", "scale_factor": 0.5, "keep_ratio": True},
    {"type": "Resize", "scale": 64, "backend": "pillow"},
    {"type": "ResizeEdge", "scale": 48, "backend": "pillow", "interpolation": "bicubic"},
    {"type": "CenterCrop", "crop_size": (41, 30)},
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: "-".join(map(str, step.values())))
@settings(max_examples=15)
@given(size=st.tuples(st.integers(8, 300), st.integers(8, 300)))
def test_resizing_is_opencvs_and_pillows_to_the_last_bit(step, size):
    pytest.importorskip("mmpretrain")
    image = sets.photo(0, size)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        expected = Compose([step])({"img": image})["img"]
    (ours,) = resizing.steps_of([{"type": "mmswin.LoadImage"}, step])
    np.testing.assert_array_equal(ours(torch.from_numpy(image)).numpy(), expected)


@pytest.mark.slow
def test_the_file_alone_reproduces_predict(run, cli):
    assert "8-bit RGB" in cli("export", run.folder, "--end-to-end", "--score-thr", "0")
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["classes"])) == run.model.classes
    for size in ((64, 64), (37, 150), (411, 290)):
        image = runs.scene(100, size)[0]
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, {"image": image}), strict=True))
        expected = runs.arrays(run.model.predict(image, 0))
        assert outputs.keys() == expected.keys()
        for name, value in outputs.items():
            assert value.shape == expected[name].shape
            agrees = np.isclose(value, expected[name], rtol=0, atol=1e-3)
            assert agrees.mean() >= (0.999 if name in ("masks", "label_map") else 1)


def test_what_cannot_be_repeated_is_refused(segmentor):
    reader = {"type": "mmswin.LoadImage", "bands": [4, 3, 2]}
    for changes, message in (
        ({"model.test_cfg.mode": "slide"}, "sliding windows"),
        ({"test_dataloader.dataset.pipeline.1.interpolation": "lanczos"}, "lanczos"),
        ({"test_dataloader.dataset.pipeline.0": reader}, "other bands"),
    ):
        with pytest.raises(ExportError, match=message):
            mmswin.load(segmentor.folder, cfg_options=changes).export(end_to_end=True)
    Path("model.onnx").write_bytes(b"another program's")
    with pytest.raises(ArgumentError, match="mmswin did not write it"):
        segmentor.model.export()
