# ImageNet-1K classifier, Swin-T with Performer attention.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

# The paper gives no details. Here: the whole map, 128 fixed features, and absolute positions,
# since there is no score to add a bias to.
model = dict(backbone=dict(attn_method="performer", use_abs_pos_embed=True))
