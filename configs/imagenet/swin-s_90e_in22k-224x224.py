# ImageNet-22K classifier, Swin-S from scratch.
_base_ = "./swin-t_90e_in22k-224x224.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.2))
