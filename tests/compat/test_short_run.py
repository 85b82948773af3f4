"""The short check of a stack: a toolbox's own config, from the swap to a prediction."""

import re

import pytest

import mmswin

pytestmark = pytest.mark.slow

DETECTOR = """
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
few = dict(nms_pre=20, max_per_img=10)
model = dict(
    roi_head=dict(bbox_head=dict(fc_out_channels=8), mask_head=dict(num_convs=0)),
    train_cfg=dict(rpn_proposal=few, rcnn=dict(sampler=dict(num=4))),
    test_cfg=dict(rpn=few, rcnn=dict(score_thr=0, max_per_img=4)),
)
"""
SEGMENTOR = """
_base_ = "mmseg::upernet/upernet_r50_4xb4-80k_ade20k-512x512.py"
model = dict(decode_head=dict(channels=8), auxiliary_head=dict(channels=8))
"""
NO_WORKERS = """
train_dataloader = dict(num_workers=0, persistent_workers=False)
val_dataloader = dict(num_workers=0, persistent_workers=False)
test_dataloader = dict(num_workers=0, persistent_workers=False)
"""


@pytest.mark.parametrize(
    ("text", "length", "first", "metric"),
    [(DETECTOR, "--epochs", "epoch_1", "segm_mAP"), (SEGMENTOR, "--steps", "iter_1", "mIoU")],
    ids=["mmdet", "mmseg"],
)
def test_swap_train_resume_test_and_predict(cli, scenes, tmp_path, text, length, first, metric):
    (tmp_path / "mine.py").write_text(text + NO_WORKERS)
    mmswin.swap_backbone("mine.py", "swin-micro", pretrained=False).dump("swin.py")
    train = ["train", "swin.py", "--data", scenes, length, "2", "--batch-size", "4"]
    train += ["--zoom", "0.125", "--cfg-options", "default_hooks.checkpoint.interval=1"]
    cli(*train, "--work-dir", "first")
    output = cli(*train, "--work-dir", "run", "--resume", f"first/{first}.pth")
    assert re.search(r"resumed epoch: \d, iter: [12]", output)

    model = ["run/swin.py", re.findall(r"^Checkpoint: (.*)$", output, re.MULTILINE)[-1]]
    validated = re.findall(rf"^Validation: .*({metric}\W+[\d.]+)", output, re.MULTILINE)[-1]
    assert validated in cli("test", *model)
    image = next(scenes.glob("images/val/*"))
    cli("predict", *model, image, "--out", "out")
    assert (tmp_path / f"out/{image.stem}.pred.json").is_file()
