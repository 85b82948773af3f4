# ImageNet-1K classifier at 384, Swin-B from ImageNet-1K at 224.
#
# The drop path rate is that of the authors' code; the paper says 0.1.
_base_ = "./swin-b_in22k-pre_30e_in1k-384x384.py"

model = dict(
    backbone=dict(
        drop_path_rate=0.5,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224.pth",
        ),
    ),
)
