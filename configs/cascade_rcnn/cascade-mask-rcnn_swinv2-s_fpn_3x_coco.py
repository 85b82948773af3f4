# Cascade Mask R-CNN, Swin V2-S from ImageNet-1K, on V1's recipe.
_base_ = "./cascade-mask-rcnn_swinv2-t_fpn_3x_coco.py"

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
