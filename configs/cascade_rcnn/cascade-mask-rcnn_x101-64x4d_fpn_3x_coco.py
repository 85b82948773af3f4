# Cascade Mask R-CNN, ResNeXt-101 64x4d baseline.
_base_ = "./cascade-mask-rcnn_x101-32x4d_fpn_3x_coco.py"

model = dict(
    backbone=dict(
        groups=64,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnext101_64x4d"),
    ),
)
