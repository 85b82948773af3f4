# ImageNet-1K classifier, Swin-B from scratch.
_base_ = "./swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(arch="base", drop_path_rate=0.5), head=dict(in_channels=1024))
