# A small UperNet that learns from scratch on a CPU in minutes.
_base_ = "../_base_/upernet_160k_ade20k-512x512.py"

model = dict(
    data_preprocessor=dict(size=(128, 128)),
    backbone=dict(
        type="mmswin.SwinTransformer",
        embed_dims=32,
        depths=(2, 2, 2, 2),
        num_heads=(1, 2, 4, 8),
        mlp_ratio=2,
        drop_path_rate=0.0,
    ),
    decode_head=dict(in_channels=[32, 64, 128, 256], channels=48),
    auxiliary_head=dict(in_channels=128, channels=32),
    test_cfg=dict(crop_size=(128, 128), stride=(85, 85)),
)

_base_.test_pipeline[1].scale = (512, 128)
_base_.tta_pipeline[1].transforms[0] = [
    dict(type="Resize", scale=(4 * side, side), keep_ratio=True) for side in (112, 128, 160)
]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", scale=(512, 128), ratio_range=(0.9, 1.25), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(128, 128)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(batch_size=4, num_workers=0, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=_base_.test_pipeline))

train_cfg = dict(max_iters=600, val_interval=600)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    # The classifiers start near zero, and a short run would end before they had grown.
    paramwise_cfg=dict(custom_keys=dict(conv_seg=dict(lr_mult=30))),
    clip_grad=dict(max_norm=5),
)
auto_scale_lr = dict(base_batch_size=4)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", eta_min=0.0, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=200))
