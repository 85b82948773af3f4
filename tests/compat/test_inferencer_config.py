"""An inferencer that is given only a checkpoint, whose config would leave a marker if it ran."""

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmengine.infer import BaseInferencer
from mmengine.registry import MODELS, DefaultScope
from mmseg.apis import MMSegInferencer

from mmswin.errors import CheckpointError
from mmswin.runs.config import load_config

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
FIND_ANYTHING = {"model.test_cfg.rcnn.score_thr": 0, "model.test_cfg.rcnn.max_per_img": 3}


def checkpoint(file, cfg, text, place="meta"):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        weights = MODELS.build(cfg.model).state_dict()
    meta = {"dataset_meta": {"classes": list("abcd"), "palette": [[0, 0, 0]] * 4}}
    content = {"state_dict": weights, "meta": meta, "message_hub": {"runtime_info": {}}}
    (meta if place == "meta" else content["message_hub"]["runtime_info"])["cfg"] = text
    torch.save(content, file)
    return str(file)


@pytest.mark.parametrize(
    ("kind", "config", "options", "place"),
    [(DetInferencer, DETECTOR, FIND_ANYTHING, "log"), (MMSegInferencer, SEGMENTOR, {}, "meta")],
)
def test_the_config_is_used_and_not_run(tmp_path, monkeypatch, kind, config, options, place):
    def predicted(model):
        found = kind(model, file, device="cpu")(image)["predictions"]
        return found if isinstance(found, list) else found.tolist()

    cfg, marker = load_config(config, options), tmp_path / "ran"
    text = f"open({str(marker)!r}, 'w').close()\n{cfg.pretty_text}"
    file = checkpoint(tmp_path / "a.pth", cfg, text, place)
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    found = predicted(None)
    assert not marker.exists()

    monkeypatch.setattr(BaseInferencer, "_init_model", BaseInferencer._init_model.__wrapped__)
    assert predicted(None) == found
    assert marker.exists()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("model = dict(type='os.mkdir', path=MARKER)", "the type os.mkdir"),
        ("visualizer = dict(type='os.mkdir', path=MARKER)", "the type os.mkdir"),
        ("model = dict(type='EncoderDecoder', x=open(MARKER, 'w'))", "only running code"),
        ("model = open(MARKER, 'w')", "no model in plain values"),
    ],
)
def test_a_config_that_needs_code_is_refused(tmp_path, line, reason):
    cfg, marker = load_config(SEGMENTOR), tmp_path / "ran"
    text = f"{cfg.pretty_text}\n{line.replace('MARKER', repr(str(marker)))}"
    with pytest.raises(CheckpointError, match=f"{reason}.*as the inferencer's model"):
        MMSegInferencer(None, checkpoint(tmp_path / "a.pth", cfg, text), device="cpu")
    assert not marker.exists()
