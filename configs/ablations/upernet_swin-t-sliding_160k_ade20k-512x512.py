# UperNet, Swin-T with sliding windows.
_base_ = "../upernet/upernet_swin-t_160k_ade20k-512x512.py"

# The paper does not say what happens at the map's edges. Here the window is cut off.
model = dict(
    backbone=dict(
        attn_method="sliding",
        # The authors released no such weights. This ablation's ImageNet config writes the file.
        init_cfg=dict(checkpoint="work_dirs/swin-t-sliding_300e_in1k-224x224/epoch_300.pth"),
    )
)
