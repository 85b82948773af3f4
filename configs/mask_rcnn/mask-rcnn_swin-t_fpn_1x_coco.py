# Mask R-CNN, Swin-T from ImageNet-1K, for 12 epochs.
_base_ = "./mask-rcnn_swin-t_fpn_3x_coco.py"

model = dict(backbone=dict(drop_path_rate=0.1))
train_cfg = dict(max_epochs=12)
_base_.param_scheduler[1].milestones = [8, 11]
