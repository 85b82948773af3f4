# Cascade R-CNN without masks, Swin-T from ImageNet-1K.
_base_ = "../_base_/cascade-rcnn_3x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="tiny",
        window_size=7,
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_tiny_patch4_window7_224.pth",
        ),
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
