# An ordinary ViT, the baseline, on PatternNet.
_base_ = "../_base_/equivariant-vit_patternnet.py"

model = dict(backbone=dict(group="C1", grid="square", embed_dims=75), head=dict(in_channels=75))
