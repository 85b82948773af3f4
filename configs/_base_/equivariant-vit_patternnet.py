# Ông and Bökman's setup: six blocks of three coupled heads, about half a million parameters, and
# AdamW at 1e-3 with a decay of 0.05. The epochs, batch size and schedule are our own choice.
_base_ = ["./datasets/patternnet.py", "./runtime/cls.py"]

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="mmswin.EquivariantViT",
        img_size=256,
        patch_size=16,
        depth=6,
        num_heads=3,
        attention="coupled",
    ),
    head=dict(type="LinearClsHead", num_classes=38, loss=dict(type="CrossEntropyLoss")),
)

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0.0, flat_decay_mult=0.0, custom_keys=dict(position=dict(decay_mult=0.0))
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=5, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=64)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=5)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
