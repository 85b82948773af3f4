"""mmrotate's Oriented R-CNN runs on the substitute operators, and our commands refuse it."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData

import mmswin
from mmswin.errors import ConfigError

ORIENTED_RCNN = """
_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_swin-tiny_fpn_1x_dota.py"
few = dict(nms_pre=50, max_per_img=50)
model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        embed_dims=8,
        depths=[1, 1, 1, 1],
        num_heads=[1, 1, 1, 1],
        drop_path_rate=0,
        init_cfg=None,
    ),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=16),
    rpn_head=dict(in_channels=16, feat_channels=16),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=16),
        bbox_head=dict(in_channels=16, fc_out_channels=32, num_classes=2),
    ),
    train_cfg=dict(rpn_proposal=few, rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=few),
)
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mmrotate"), reason="needs mmrotate: make test-newest")
def test_oriented_rcnn_learns_two_boxes(tmp_path):
    from mmdet.structures import DetDataSample
    from mmrotate.structures import RotatedBoxes, rbbox_overlaps

    boxes = torch.tensor([[30.0, 32, 44, 18, 0.6], [66, 62, 40, 20, -0.9]])
    pixels = torch.cartesian_prod(torch.arange(96.0), torch.arange(96.0)).flip(1)
    image = torch.zeros(1, 3, 96, 96)  # with each class in a channel of its own
    image[0, :2] = RotatedBoxes(boxes).find_inside_points(pixels).T.reshape(2, 96, 96)
    sample = DetDataSample(
        gt_instances=InstanceData(bboxes=RotatedBoxes(boxes), labels=torch.arange(2)),
        metainfo={"img_shape": (96, 96), "pad_shape": (96, 96), "scale_factor": (1, 1)},
    )
    (config := tmp_path / "oriented.py").write_text(ORIENTED_RCNN)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = MODELS.build(Config.fromfile(config).model)
    model.init_weights()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(100):
        optimizer.zero_grad()
        model.parse_losses(model.loss(image, [sample]))[0].backward()
        optimizer.step()

    with torch.no_grad():
        found = model.eval().predict(image, [sample])[0].pred_instances
    for label, box in enumerate(boxes):
        best = found.bboxes[found.labels == label][:1]
        assert rbbox_overlaps(best, box[None]).item() > 0.5


@pytest.mark.parametrize(
    "text",
    [
        "default_scope = 'mmrotate'\nmodel = dict(type='mmdet.FasterRCNN')",
        "default_scope = 'mmdet'\nmodel = dict(rpn_head=dict(type='mmrotate.OrientedRPNHead'))",
        "default_scope = 'mmdet'\nmodel = dict(type='H2RBoxDetector', _scope_='mmrotate')",
    ],
    ids=["default_scope", "type", "_scope_"],
)
def test_our_commands_refuse_a_model_of_mmrotate(cli, scenes, text):
    Path("oriented.py").write_text(text)
    torch.save({"state_dict": {"weight": torch.ones(1)}, "meta": {"cfg": text}}, "oriented.pth")
    refusal = "is a model of mmrotate, and mmswin's commands take no oriented boxes"
    for command in (
        ["train", "oriented.py"],
        ["train", "oriented.py", "--data", scenes],
        ["test", "oriented.py", "oriented.pth"],
        ["predict", "oriented.pth", scenes / "images/val"],
    ):
        assert refusal in cli(*command, fails=True)
    with pytest.raises(ConfigError, match=refusal):
        mmswin.load("oriented.pth", Config.fromfile("oriented.py"))
