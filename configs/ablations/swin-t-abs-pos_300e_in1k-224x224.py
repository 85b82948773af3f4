# ImageNet-1K classifier, Swin-T with absolute positions only.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(use_abs_pos_embed=True, use_rel_pos_bias=False))
