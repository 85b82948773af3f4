# ImageNet-1K classifier, Swin-T with sliding windows.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

# The paper does not say what happens at the map's edges. Here the window is cut off.
model = dict(backbone=dict(attn_method="sliding"))
