# ImageNet-1K classifier at 384, Swin-B from ImageNet-22K at 224.
_base_ = [
    "../_base_/models/swin-classifier.py",
    "../_base_/datasets/imagenet_384.py",
    "../_base_/schedules/30e.py",
    "../_base_/runtime/cls.py",
]

model = dict(
    backbone=dict(
        arch="base",
        window_size=12,
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224_22k.pth",
        ),
    ),
    head=dict(in_channels=1024),
)
