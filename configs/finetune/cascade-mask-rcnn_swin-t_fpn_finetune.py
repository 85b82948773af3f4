# Fine-tuning a detector on your data: a light Cascade Mask R-CNN, Swin-T from ImageNet-1K.
_base_ = [
    "../_base_/models/cascade-mask-rcnn_fpn.py",
    "../_base_/datasets/coco.py",
    "../_base_/schedules/finetune.py",
    "../_base_/runtime/det.py",
]

# With --data, the length, the images' size and the crop follow from the data.
fit_to_data = dict(effort=270)

for head in _base_.model.roi_head.bbox_head:
    head.update(in_channels=64, conv_out_channels=64, num_shared_convs=1, fc_out_channels=256)
    head.update(reg_class_agnostic=True)
for stage in _base_.model.train_cfg.rcnn:
    stage.assigner.update(ignore_iof_thr=0.5)
    stage.sampler.update(num=48)
del head, stage

model = dict(
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="tiny",
        window_size=7,
        drop_path_rate=0.0,
        frozen_stages=2,
        init_cfg=dict(type="Pretrained", checkpoint="timm/swin_tiny_patch4_window7_224.ms_in1k"),
    ),
    neck=dict(in_channels=[96, 192, 384, 768], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[5])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, finest_scale=28, roi_layer=dict(sampling_ratio=2)),
        mask_roi_extractor=dict(out_channels=64, roi_layer=dict(sampling_ratio=2)),
        mask_head=dict(
            in_channels=64,
            num_convs=2,
            conv_out_channels=64,
            class_agnostic=True,
            norm_cfg=dict(type="SyncBN"),
        ),
    ),
    train_cfg=dict(
        rpn=dict(allowed_border=-1, assigner=dict(ignore_iof_thr=0.5), sampler=dict(num=128)),
        rpn_proposal=dict(nms_pre=200, max_per_img=200),
    ),
    test_cfg=dict(rpn=dict(nms_pre=500, max_per_img=300)),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True, poly2mask=False),
    dict(type="RandomResize", scale=(1333, 800), ratio_range=(0.8, 1.25), keep_ratio=True),
    dict(type="mmswin.BalancedCrop", crop_size=(448, 448)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler"),
    batch_sampler=None,
    dataset=dict(pipeline=train_pipeline),
)

optim_wrapper = dict(optimizer=dict(lr=1.5e-3))
auto_scale_lr = dict(base_batch_size=4)
default_hooks = dict(
    logger=dict(log_metric_by_epoch=False),
    checkpoint=dict(by_epoch=False, interval=250, max_keep_ckpts=1),
)
log_processor = dict(by_epoch=False)
