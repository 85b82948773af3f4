# ImageNet-1K classifier, Swin-T without shifting.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(shift_size=0))
