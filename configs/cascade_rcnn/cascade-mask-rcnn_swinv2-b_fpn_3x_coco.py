# Cascade Mask R-CNN, Swin V2-B from ImageNet-1K, on V1's recipe.
_base_ = "./cascade-mask-rcnn_swinv2-t_fpn_3x_coco.py"

model = dict(
    backbone=dict(
        arch="base",
        drop_path_rate=0.3,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v2.0.0/swinv2_base_patch4_window8_256.pth",
        ),
    ),
    neck=dict(in_channels=[128, 256, 512, 1024]),
)
