# A small Cascade Mask R-CNN that learns from scratch on a CPU in minutes.
_base_ = "../_base_/cascade-mask-rcnn_3x_coco.py"

for head in _base_.model.roi_head.bbox_head:
    head.update(in_channels=32, num_shared_convs=0, fc_out_channels=256, reg_class_agnostic=True)
for stage in _base_.model.train_cfg.rcnn:
    stage.update(mask_size=14)
    stage.sampler.update(num=64)
del head, stage

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        embed_dims=32,
        depths=(2, 2, 2, 2),
        num_heads=(1, 2, 4, 8),
        mlp_ratio=2,
        drop_path_rate=0.0,
    ),
    neck=dict(in_channels=[32, 64, 128, 256], out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, finest_scale=28, roi_layer=dict(sampling_ratio=1)),
        mask_roi_extractor=dict(
            out_channels=32, finest_scale=28, roi_layer=dict(output_size=7, sampling_ratio=2)
        ),
        mask_head=dict(in_channels=32, num_convs=2, conv_out_channels=32, class_agnostic=True),
    ),
    train_cfg=dict(rpn=dict(allowed_border=-1), rpn_proposal=dict(nms_pre=200, max_per_img=200)),
    test_cfg=dict(rpn=dict(nms_pre=200, max_per_img=200)),
)

_base_.test_pipeline[1].scale = (256, 256)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True, poly2mask=False),
    dict(type="Resize", scale=(256, 256), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train_pipeline))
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
