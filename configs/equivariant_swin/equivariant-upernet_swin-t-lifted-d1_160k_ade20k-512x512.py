# A UperNet whose labels flip with the image, from ImageNet-1K's Swin-T run on both mirror images.
_base_ = "../_base_/equivariant-upernet_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        type="mmswin.EquivariantSwin",
        group="D1",
        arch="tiny",
        lift=True,
        drop_path_rate=0.3,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_tiny_patch4_window7_224.pth",
        ),
    ),
    decode_head=dict(group="D1", in_channels=[192, 384, 768, 1536]),
    auxiliary_head=dict(group="D1", in_channels=768),
)
