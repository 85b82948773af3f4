# UperNet, ResNet-101 baseline (with the three-convolution stem that mmseg uses).
_base_ = "../_base_/upernet_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="ResNetV1c",
        depth=101,
        norm_cfg=dict(type="SyncBN"),
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnet101_v1c"),
    ),
    decode_head=dict(in_channels=[256, 512, 1024, 2048]),
    auxiliary_head=dict(in_channels=1024),
)
