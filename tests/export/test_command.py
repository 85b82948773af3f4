"""Segmentors and classifiers through `mmswin export`, against the toolboxes' own prediction."""

import numpy as np
import pytest
import tifffile
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate

from mmswin.config.parts import preprocessor
from mmswin.export.description import normalisation
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.sources import one_image
from mmswin.runs.catalog import shipped_configs
from mmswin.runs.trained import load_trained
from tests.checkpoint.test_recipes import _restore_scope, build  # noqa: F401
from tests.export.files import OnnxFile
from tests.helpers import assert_all_close, randomise

TWO = {"arch": None, "embed_dims": 16, "depths": (2, 1), "num_heads": (1, 2), "init_cfg": None}


def shipped(name):
    return Config.fromfile(shipped_configs()[name])


def save(cfg, folder, classes):
    model = randomise(build(cfg))
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    cfg.dump(folder / "config.py")
    meta = {"dataset_meta": {"classes": classes}}
    torch.save({"state_dict": model.state_dict(), "meta": meta}, folder / "weights.pth")
    return folder / "config.py", folder / "weights.pth"


def predict(config, weights, image=None):
    """What the test pipeline makes of an image, and the toolbox's result for that."""
    predictor = Predictor(load_trained(weights, config), PredictOptions())
    noise = np.random.default_rng(0).integers(256, size=(61, 96, 3), dtype=np.uint8)
    image, pipeline = one_image(image or noise), predictor.pipeline
    batch = pseudo_collate([pipeline.prepare(pipeline.read(image)[0], image.origin, None)])
    with torch.no_grad():
        return batch["inputs"][0], predictor.module.test_step(batch)[0]


@pytest.mark.parametrize("kind", ["plain", "padding", "equivariant"])
def test_upernet(kind, cli, tmp_path):
    is_equivariant = kind == "equivariant"
    name = "equivariant-upernet_swin-micro-d4" if is_equivariant else "upernet_swin-micro"
    cfg = shipped(f"{name}_cpu_ade20k-128x128")
    cfg.model.backbone.update(TWO, depths=(1, 1), out_indices=(0, 1))
    cfg.model.decode_head.update(in_channels=[16, 32], in_index=[0, 1], channels=8, num_classes=3)
    cfg.model.update(auxiliary_head=None, test_cfg={"mode": "whole"})
    cfg.test_dataloader.dataset.pipeline[1].scale = (96, 96)
    if is_equivariant:
        cfg.model.backbone.group = cfg.model.decode_head.group = "C4"
    if kind == "padding":
        cfg.model.data_preprocessor.test_cfg = {"size_divisor": 40}
    classes = ["sky", 'a "road"', "Bäume"]
    files = save(cfg, tmp_path, classes)

    printed = cli("export", *files, "--out", "out/model.onnx")
    assert "2x224x224, 1x256x320, 1x201x333" in printed
    file = OnnxFile(tmp_path / "out/model.onnx")
    assert file.shapes["logits"] == ["batch", 3, "height", "width"]
    assert file.metadata["classes"] == classes
    assert [step["type"] for step in file.metadata["pipeline"]] == ["mmswin.LoadImage", "Resize"]
    pixels, result = predict(*files)
    assert_all_close(file(file.prepare(pixels)), [result.seg_logits.data[None]])


def binary_segmentor(channels):
    cfg = shipped("upernet_swin-micro_shapes")
    cfg.model.backbone.update(TWO, depths=(1, 1), out_indices=(0, 1), in_channels=channels)
    head = {"in_channels": [16, 32], "in_index": [0, 1], "channels": 8, "num_classes": 2}
    cfg.model.decode_head.update(head, out_channels=1, threshold=0.4)
    cfg.model.update(auxiliary_head=None, test_cfg={"mode": "whole"})
    return cfg


def test_the_metadata_prepares_deep_bands_as_predict_does(cli, tmp_path):
    cfg = binary_segmentor(4)  # which inherits bgr_to_rgb=True
    cfg.model.data_preprocessor.update(mean=[90, 100, 110, 120], std=[50, 60, 70, 80])
    reader = {"bands": [5, 1, 2, 3], "value_range": (500, 3000), "to_float32": True}
    cfg.test_dataloader.dataset.pipeline[0] = {"type": "mmswin.LoadImage", **reader}
    config, weights = save(cfg, tmp_path, ["land", "water"])
    stored = np.random.default_rng(0).integers(4000, size=(61, 96, 5), dtype=np.uint16)
    image = tmp_path / "image.tif"
    tifffile.imwrite(image, stored, photometric="minisblack", planarconfig="contig")

    printed = cli("export", config, weights, "--out", "model.onnx", "--size", "61x96")
    for words in ("bands [5, 1, 2, 3]", "scale [500, 3000] to", "Resize(", "above 0.4"):
        assert words in printed
    file = OnnxFile(tmp_path / "model.onnx")
    assert file.metadata["channel_order"] == "as loaded"
    (low, high), bands = file.metadata["value_range"], np.array(file.metadata["bands"])
    pixels = (stored[..., bands - 1].astype("float32") - low) * 255 / (high - low)
    (logits,) = file(file.prepare(torch.from_numpy(pixels).permute(2, 0, 1)))
    _, result = predict(config, weights, image)
    assert_all_close([logits[0].sigmoid()], [result.seg_logits.data], 1e-4)


@pytest.mark.parametrize(
    "reader", [[], [{"type": "LoadImageFromFile", "imdecode_backend": "tifffile"}]]
)
def test_pixels_that_do_not_come_from_opencv_are_not_called_bgr(reader, cli, tmp_path):
    cfg = binary_segmentor(3)
    cfg.model.data_preprocessor.bgr_to_rgb = False
    cfg.test_dataloader.dataset.pipeline[:1] = reader
    cli("export", *save(cfg, tmp_path, ["a", "b"]), "--out", "model.onnx", "--size", 32)
    metadata = OnnxFile(tmp_path / "model.onnx").metadata
    assert (metadata["channel_order"], metadata["pipeline"][:-1]) == ("as loaded", reader)


def test_a_classifier(cli, tmp_path):
    pytest.importorskip("mmpretrain")
    cfg = shipped("swin-t_300e_in1k-224x224")
    cfg.model.backbone.update(TWO, out_indices=(1,))
    cfg.model.head.update(in_channels=32, num_classes=4)
    preprocessor(cfg).pad_size_divisor = 48
    files = save(cfg, tmp_path, list("abcd"))

    cli("export", *files, "--out", "model.onnx")
    file = OnnxFile(tmp_path / "model.onnx")
    assert file.shapes == {"image": ["batch", 3, "height", "width"], "logits": ["batch", 4]}
    pixels, result = predict(*files)
    assert_all_close([file(file.prepare(pixels))[0].softmax(1)], [result.pred_score[None]], 1e-5)

    cli("export", *files, "--out", "model.onnx", "--backbone-only", "--size", "64x96")
    backbone = OnnxFile(tmp_path / "model.onnx")
    assert backbone.shapes == {"image": ["batch", 3, 64, 96], "map0": ["batch", 32, 8, 12]}
    assert torch.equal(backbone.prepare(pixels), file.prepare(pixels))

    wider = ("--cfg-options", "model.head.num_classes=5")
    assert "head.fc" in cli("export", *files, "--out", "other.onnx", *wider, fails=True)
    assert not (tmp_path / "other.onnx").exists()


@pytest.mark.parametrize(
    ("channels", "loads_bgr", "order"),
    [(3, True, "BGR"), (3, False, "as loaded"), (5, True, "as loaded")],
)
def test_only_a_colour_image_from_a_file_is_called_bgr(channels, loads_bgr, order):
    from mmengine.model import ImgDataPreprocessor

    model = torch.nn.Conv2d(channels, 1, 1)
    model.data_preprocessor = ImgDataPreprocessor([0.1], [2.5])
    assert normalisation(model, loads_bgr) == {"channel_order": order, "mean": [0.1], "std": [2.5]}
