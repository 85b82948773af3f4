# ImageNet-22K classifier, Swin-L from scratch.
_base_ = "./swin-t_90e_in22k-224x224.py"

model = dict(backbone=dict(arch="large", drop_path_rate=0.2), head=dict(in_channels=1536))
