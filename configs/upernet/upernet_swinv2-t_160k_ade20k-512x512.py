# UperNet, Swin V2-T from ImageNet-1K, on V1's recipe.
_base_ = "../_base_/upernet_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformerV2",
        arch="tiny",
        window_size=8,
        pretrained_window_sizes=8,
        drop_path_rate=0.3,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v2.0.0/swinv2_tiny_patch4_window8_256.pth",
        ),
    ),
    decode_head=dict(in_channels=[96, 192, 384, 768]),
    auxiliary_head=dict(in_channels=384),
)
