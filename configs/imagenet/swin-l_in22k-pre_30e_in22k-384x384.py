# ImageNet-22K classifier at 384, Swin-L from ImageNet-22K at 224.
_base_ = "./swin-b_in22k-pre_30e_in22k-384x384.py"

model = dict(
    backbone=dict(
        arch="large",
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_large_patch4_window7_224_22k.pth",
        ),
    ),
    head=dict(in_channels=1536),
)
