# HTC++, Swin-L from ImageNet-22K, on the paper's 6x schedule. The authors' README says 3x.
_base_ = "./htc++_swin-b_fpn_6x_coco.py"

model = dict(
    backbone=dict(
        arch="large",
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_large_patch4_window7_224_22k.pth",
        ),
    ),
    neck=dict(in_channels=[192, 384, 768, 1536]),
)
