# HTC++, ResNeXt-101 64x4d baseline from ImageNet-1K.
_base_ = "../_base_/htc++_6x_coco.py"

model = dict(
    # We know of no ImageNet-22K weights for it.
    backbone=dict(
        type="ResNeXt",
        depth=101,
        groups=64,
        base_width=4,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnext101_64x4d"),
    ),
    # In the paper HTC++ adds as much to this backbone as to Swin-B, so the block is as wide.
    neck=dict(in_channels=[256, 512, 1024, 2048], embed_dims=1024),
)
