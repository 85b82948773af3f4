# Cascade Mask R-CNN, Swin-B from ImageNet-1K.
_base_ = "./cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

model = dict(
    backbone=dict(
        arch="base",
        drop_path_rate=0.3,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224.pth",
        ),
    ),
    neck=dict(in_channels=[128, 256, 512, 1024]),
)
