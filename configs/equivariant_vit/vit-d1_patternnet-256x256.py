# A ViT equivariant to the left-right flip, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(backbone=dict(group="D1", grid="square", embed_dims=108), head=dict(in_channels=108))
