# ImageNet-1K classifier, Swin-T shifted by padding.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(attn_method="padded"))
