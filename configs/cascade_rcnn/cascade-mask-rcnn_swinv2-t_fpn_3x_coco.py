# Cascade Mask R-CNN, Swin V2-T from ImageNet-1K, on V1's recipe.
_base_ = "../_base_/cascade-mask-rcnn_3x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformerV2",
        arch="tiny",
        window_size=8,
        pretrained_window_sizes=8,
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v2.0.0/swinv2_tiny_patch4_window8_256.pth",
        ),
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
