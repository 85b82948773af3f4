# UperNet, DeiT-S baseline with a deconvolution pyramid.
#
# The paper says only that the pyramid is deconvolved, and its config was never released. Its
# parameters and FLOPs fit maps of the full width and depthwise deconvolutions; dense ones would
# give 53.6M, not 52M. Which blocks give the maps (every third) and the drop path rate (that of
# DeiT's pre-training) are our choice.
_base_ = "../_base_/upernet_160k_ade20k-512x512.py"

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
    decode_head=dict(in_channels=[384, 384, 384, 384]),
    auxiliary_head=dict(in_channels=384),
)
