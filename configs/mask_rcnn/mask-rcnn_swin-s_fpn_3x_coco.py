# Mask R-CNN, Swin-S from ImageNet-1K.
_base_ = "./mask-rcnn_swin-t_fpn_3x_coco.py"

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
