# UperNet, Swin V2-S from ImageNet-1K, on V1's recipe.
_base_ = "./upernet_swinv2-t_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        arch="small",
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v2.0.0/swinv2_small_patch4_window8_256.pth",
        ),
    ),
)
