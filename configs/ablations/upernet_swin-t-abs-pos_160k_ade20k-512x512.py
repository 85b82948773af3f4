# UperNet, Swin-T with absolute positions only.
_base_ = "../upernet/upernet_swin-t_160k_ade20k-512x512.py"

model = dict(
    backbone=dict(
        use_abs_pos_embed=True,
        use_rel_pos_bias=False,
        # The authors released no such weights. This ablation's ImageNet config writes the file.
        init_cfg=dict(checkpoint="work_dirs/swin-t-abs-pos_300e_in1k-224x224/epoch_300.pth"),
    )
)
