# Cascade Mask R-CNN, Swin-T with no position term.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

model = dict(
    backbone=dict(
        use_rel_pos_bias=False,
        # The authors released no such weights. This ablation's ImageNet config writes the file.
        init_cfg=dict(checkpoint="work_dirs/swin-t-no-pos_300e_in1k-224x224/epoch_300.pth"),
    )
)
