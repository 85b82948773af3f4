# A UperNet whose labels turn and flip with the image, at Swin-T's width, from scratch.
_base_ = "../_base_/equivariant-upernet_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(type="mmswin.EquivariantSwin", group="D4", arch="tiny", drop_path_rate=0.3),
    # 512 channels are only 64 fields, which is few for 150 classes.
    decode_head=dict(in_channels=[96, 192, 384, 768], classifier_channels=128),
    auxiliary_head=dict(in_channels=384, classifier_channels=64),
)
