# ImageNet-1K classifier, Swin-S from scratch.
_base_ = "./swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.3))
