# Cascade Mask R-CNN, Swin-T without shifting.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

model = dict(
    backbone=dict(
        shift_size=0,
        # The authors released no such weights. This ablation's ImageNet config writes the file.
        init_cfg=dict(checkpoint="work_dirs/swin-t-no-shift_300e_in1k-224x224/epoch_300.pth"),
    )
)
