# ImageNet-1K classifier, Swin-T from ImageNet-22K.
_base_ = [
    "../_base_/models/swin-classifier.py",
    "../_base_/datasets/imagenet.py",
    "../_base_/schedules/30e.py",
    "../_base_/runtime/cls.py",
]

model = dict(
    backbone=dict(
        arch="tiny",
        drop_path_rate=0.1,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.8/swin_tiny_patch4_window7_224_22k.pth",
        ),
    ),
    head=dict(in_channels=768),
)
