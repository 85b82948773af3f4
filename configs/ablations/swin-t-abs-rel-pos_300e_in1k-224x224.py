# ImageNet-1K classifier, Swin-T with absolute and relative positions.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(use_abs_pos_embed=True))
