# Cascade Mask R-CNN, DeiT-S baseline with a deconvolution pyramid.
#
# The paper says only that the pyramid is deconvolved, following SETR, and its config was never
# released. Its parameters and FLOPs, here and with UperNet, fit maps of the full width and
# depthwise deconvolutions. Which blocks give the maps (every third) and the drop path rate (that of
# DeiT's pre-training) are our choice.
_base_ = "../_base_/cascade-mask-rcnn_3x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.DeiT",
        arch="small",
        drop_path_rate=0.1,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://dl.fbaipublicfiles.com/deit/deit_small_patch16_224-cd65a155.pth",
        ),
    ),
    neck=dict(in_channels=[384, 384, 384, 384]),
)
