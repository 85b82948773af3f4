# ImageNet-22K classifier, Swin-T from scratch.
_base_ = [
    "../_base_/models/swin-classifier.py",
    "../_base_/datasets/imagenet22k.py",
    "../_base_/schedules/90e.py",
    "../_base_/runtime/cls.py",
]

model = dict(
    backbone=dict(arch="tiny", drop_path_rate=0.1),
    head=dict(in_channels=768, num_classes=21841),
)
custom_imports = dict(imports=["mmswin.data.imagenet"])
