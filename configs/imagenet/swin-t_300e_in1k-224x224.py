# ImageNet-1K classifier, Swin-T from scratch.
_base_ = [
    "../_base_/models/swin-classifier.py",
    "../_base_/datasets/imagenet.py",
    "../_base_/schedules/300e.py",
    "../_base_/runtime/cls.py",
]

model = dict(backbone=dict(arch="tiny", drop_path_rate=0.2), head=dict(in_channels=768))
