# A ViT equivariant to turns by 60 degrees, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(
    backbone=dict(group="C6", grid="hexagonal", embed_dims=198), head=dict(in_channels=132)
)
