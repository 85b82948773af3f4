import pytest
import torch
from mmengine.registry import MODELS, init_default_scope

from mmswin.runs.config import load_config
from tests.helpers import randomise


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A file of random weights for a config, with these class names."""
    made = {}

    def make(config, classes=None):
        if (config, classes) not in made:
            cfg = load_config(config)
            init_default_scope(cfg.default_scope)
            torch.manual_seed(0)
            model = MODELS.build(cfg.model)
            randomise(model.backbone if cfg.default_scope == "mmdet" else model)
            meta = {"dataset_meta": {"classes": classes}} if classes else {}
            file = made[config, classes] = tmp_path_factory.mktemp("weights") / "random.pth"
            torch.save({"state_dict": model.state_dict(), "meta": meta}, file)
        return str(made[config, classes])

    return make


@pytest.fixture
def classifier(tmp_path):
    """A small Swin classifier, whose normalisation stands beside the model as in mmpretrain."""
    pytest.importorskip("mmpretrain")
    (tmp_path / "classifier.py").write_text(
        """
default_scope = "mmpretrain"
data_preprocessor = dict(mean=[10, 100, 200], std=[20, 40, 80], to_rgb=True)
model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="mmswin.SwinTransformer", embed_dims=8, depths=(2, 2), num_heads=(1, 2),
        window_size=4, out_indices=(1,), small_map="shrink",
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=16, num_classes=3),
)
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=48),
    dict(type="CenterCrop", crop_size=40),
    dict(type="PackInputs"),
]
test_dataloader = dict(dataset=dict(type="CustomDataset", data_prefix="gone", pipeline=pipeline))
"""
    )
    return str(tmp_path / "classifier.py")
