# A small RepPoints v2 that learns from scratch on a CPU in minutes.
_base_ = "../_base_/reppoints-v2_3x_coco.py"

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        embed_dims=32,
        depths=(2, 2, 2, 2),
        num_heads=(1, 2, 4, 8),
        mlp_ratio=2,
        drop_path_rate=0.0,
        out_indices=(1, 2, 3),
    ),
    neck=dict(
        in_channels=[64, 128, 256],
        out_channels=32,
        num_outs=3,
        num_repeat=1,
        norm_cfg=dict(num_groups=4),
    ),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        point_feat_channels=64,
        corner_dim=16,
        stacked_convs=1,
        point_strides=[8, 16, 32],
        norm_cfg=dict(num_groups=4),
    ),
)

_base_.train_pipeline[2] = dict(type="Resize", scale=(256, 256), keep_ratio=True)
_base_.test_pipeline[1].scale = (256, 256)
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=_base_.train_pipeline))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=_base_.test_pipeline))

# Counted in steps, so that a run takes as long on any amount of data.
train_dataloader.update(sampler=dict(type="InfiniteSampler"))
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=dict(max_norm=5))
auto_scale_lr = dict(base_batch_size=2)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min=0.0, by_epoch=False),
]
default_hooks = dict(
    logger=dict(log_metric_by_epoch=False), checkpoint=dict(by_epoch=False, interval=250)
)
log_processor = dict(by_epoch=False)
