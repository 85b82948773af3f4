# ImageNet-1K classifier, Swin-B from ImageNet-22K.
_base_ = "./swin-t_in22k-pre_30e_in1k-224x224.py"

model = dict(
    backbone=dict(
        arch="base",
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224_22k.pth",
        ),
    ),
    head=dict(in_channels=1024),
)
