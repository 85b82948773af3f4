# UperNet, ResNeSt-101 baseline.
#
# The paper's table has ResNeSt-101 only under DeepLab v3+, so this model has no published figures.
# It takes the other UperNets' recipe, and mmseg's settings for the backbone, without dilation.
_base_ = "./upernet_r101_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="ResNeSt",
        stem_channels=128,
        radix=2,
        reduction_factor=4,
        avg_down_stride=True,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnest101"),
    ),
)
