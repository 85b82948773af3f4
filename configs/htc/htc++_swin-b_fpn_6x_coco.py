# HTC++, Swin-B from ImageNet-22K.
_base_ = "../_base_/htc++_6x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="base",
        window_size=7,  # the paper's default; it names no other here
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224_22k.pth",
        ),
    ),
    neck=dict(in_channels=[128, 256, 512, 1024]),
)
