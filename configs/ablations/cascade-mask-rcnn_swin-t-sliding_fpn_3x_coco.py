# Cascade Mask R-CNN, Swin-T with sliding windows.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

# The paper does not say what happens at the map's edges. Here the window is cut off.
model = dict(
    backbone=dict(
        attn_method="sliding",
        # The authors released no such weights. This ablation's ImageNet config writes the file.
        init_cfg=dict(checkpoint="work_dirs/swin-t-sliding_300e_in1k-224x224/epoch_300.pth"),
    )
)
