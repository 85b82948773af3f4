# RepPoints v2, ResNet-50 baseline.
# The authors released no config for this row. Its published size fits the Swin-T row's BiFPN.
_base_ = "../_base_/reppoints-v2_3x_coco.py"

model = dict(
    backbone=dict(
        type="ResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        out_indices=(1, 2, 3),
        init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet50"),
    ),
    neck=dict(in_channels=[512, 1024, 2048]),
)
