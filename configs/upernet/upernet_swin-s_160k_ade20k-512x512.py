# UperNet, Swin-S from ImageNet-1K.
_base_ = "./upernet_swin-t_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        arch="small",
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_small_patch4_window7_224.pth",
        ),
    ),
)
