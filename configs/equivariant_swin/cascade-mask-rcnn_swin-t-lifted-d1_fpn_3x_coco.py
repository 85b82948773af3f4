# Cascade Mask R-CNN on the mean of Swin-T over both mirror images. Only that mean is equivariant.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

model = dict(
    backbone=dict(type="mmswin.EquivariantSwin", group="D1", lift=True, output="invariant")
)
