# A small UperNet whose labels turn and flip with the image. It learns on a CPU in minutes.
_base_ = "../upernet/upernet_swin-micro_cpu_ade20k-128x128.py"

custom_imports = dict(imports=["mmswin.seg"])
model = dict(
    type="mmswin.EquivariantEncoderDecoder",
    # Six fields are too few to spare the two that a norm after the patch embedding takes.
    backbone=dict(type="mmswin.EquivariantSwin", group="D4", embed_dims=48, patch_norm=False),
    decode_head=dict(
        type="mmswin.EquivariantUPerHead", group="D4", in_channels=[48, 96, 192, 384], channels=64
    ),
    auxiliary_head=dict(type="mmswin.EquivariantFCNHead", group="D4", in_channels=192, channels=64),
)
# Resizing 8-bit pixels rounds rows and columns differently.
_base_.test_pipeline[0].to_float32 = _base_.tta_pipeline[0].to_float32 = True
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
