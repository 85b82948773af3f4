# UperNet, ResNeXt-101 32x4d baseline.
_base_ = "./upernet_r101_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="ResNeXt",
        groups=32,
        base_width=4,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnext101_32x4d"),
    ),
)
