# ImageNet-1K classifier, Swin-T with no position term.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(use_rel_pos_bias=False))
