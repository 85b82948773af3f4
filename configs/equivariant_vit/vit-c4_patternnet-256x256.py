# A ViT equivariant to quarter turns, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(backbone=dict(group="C4", grid="square", embed_dims=156), head=dict(in_channels=117))
