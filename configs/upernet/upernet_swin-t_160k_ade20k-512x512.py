# UperNet, Swin-T from ImageNet-1K.
_base_ = "../_base_/upernet_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="tiny",
        window_size=7,
        drop_path_rate=0.3,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_tiny_patch4_window7_224.pth",
        ),
    ),
    decode_head=dict(in_channels=[96, 192, 384, 768]),
    auxiliary_head=dict(in_channels=384),
)
