# Cascade Mask R-CNN on a D4 Swin of Swin-T's width, from scratch. Only the backbone is equivariant.
_base_ = "../_base_/cascade-mask-rcnn_3x_coco.py"

model = dict(
    backbone=dict(type="mmswin.EquivariantSwin", group="D4", arch="tiny", drop_path_rate=0.2),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
