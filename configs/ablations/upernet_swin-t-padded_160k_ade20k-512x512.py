# UperNet, Swin-T shifted by padding.
_base_ = "../upernet/upernet_swin-t_160k_ade20k-512x512.py"

# It computes what the cyclic shift does, so the ordinary ImageNet weights are its own.
model = dict(backbone=dict(attn_method="padded"))
