# UperNet with equivariant heads. A child adds the backbone and the heads' inputs.
_base_ = "./upernet_160k_ade20k-512x512.py"

custom_imports = dict(imports=["mmswin.seg"])
model = dict(
    type="mmswin.EquivariantEncoderDecoder",
    decode_head=dict(type="mmswin.EquivariantUPerHead", group="D4"),
    auxiliary_head=dict(type="mmswin.EquivariantFCNHead", group="D4"),
)
# Resizing 8-bit pixels rounds rows and columns differently.
_base_.test_pipeline[0].to_float32 = _base_.tta_pipeline[0].to_float32 = True
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
