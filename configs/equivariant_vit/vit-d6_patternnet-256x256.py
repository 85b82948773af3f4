# A ViT equivariant to turns by 60 degrees and flips, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(
    backbone=dict(group="D6", grid="hexagonal", embed_dims=288), head=dict(in_channels=192)
)
