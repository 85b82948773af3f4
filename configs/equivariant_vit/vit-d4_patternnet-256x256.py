# A ViT equivariant to quarter turns and flips, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(backbone=dict(group="D4", grid="square", embed_dims=216), head=dict(in_channels=162))
