# ATSS, Swin-T from ImageNet-1K.
_base_ = "../_base_/atss_3x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="tiny",
        window_size=7,
        drop_path_rate=0.2,
        out_indices=(1, 2, 3),  # a fourth map's norm would get no gradient, which stops DDP
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_tiny_patch4_window7_224.pth",
        ),
    ),
    neck=dict(in_channels=[192, 384, 768], start_level=0),
)
