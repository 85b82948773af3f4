# segmentor_recipe, adapted by `mmswin train --data /sets/masks`.
#
# Layout:        images in images/, with masks in masks/
# Mask values:   0=0, 1=1, 2=2; name them with --classes
# Ignored:       no value (--ignore)
# Split:         3 train, 1 val; a fixed random 20% are held out (--val-fraction, --split-seed)
# Classes:       3 in every head: 0, 1, 2 (--classes)
# Input:         3 channels (--bands); the config's mean and std (--normalize)
# Size:          a typical 48x32 becomes 96x64 (--zoom)
# Heads:         4 channels wide (--head-width)
# Crop:          trains on crops of 32x32 (--crop)
# Frozen:        the backbone's stem and 2 stages (--freeze)
# Schedule:      2 steps of 2 images, or 1 epoch (--batch-size, --epochs, --steps)
# Learning rate: 0.00141, from 0.002 at 4 images by the square root (--lr); no steps of warm-up
#                (--warmup)

default_scope = 'mmseg'
data_root = '/sets/masks'
metainfo = dict(classes=('0', '1', '2'), palette=[(255, 38, 38), (38, 101, 255), (165, 255, 38)])

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='mmswin.LoadMaskAnnotations', values=[0, 1, 2], ignored=[]),
    dict(type='RandomResize', scale=(192, 64), ratio_range=(0.8, 1.3), keep_ratio=True),
    dict(type='mmswin.BalancedCrop', crop_size=(32, 32)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PhotoMetricDistortion', hue_delta=9),
    dict(type='PackSegInputs'),
]

test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(192, 64), keep_ratio=True),
    dict(type='mmswin.LoadMaskAnnotations', values=[0, 1, 2], ignored=[]),
    dict(type='PackSegInputs'),
]

model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(32, 32),
    ),
    decode_head=dict(
        type='UPerHead',
        num_classes=3,
        in_index=[0, 1, 2, 3],
        channels=4,
        pool_scales=(1, 2),
        dropout_ratio=0.0,
        norm_cfg=dict(type='SyncBN'),
        loss_decode=[dict(type='CrossEntropyLoss'), dict(type='mmswin.BatchDiceLoss')],
        in_channels=[4, 8, 16, 32],
    ),
    auxiliary_head=None,
    train_cfg=dict(),
    test_cfg=dict(mode='whole', crop_size=(512, 512), stride=(341, 341)),
    backbone=dict(
        type='mmswin.SwinTransformer',
        embed_dims=4,
        depths=(1, 1, 1, 1),
        num_heads=(1, 1, 1, 1),
        mlp_ratio=1,
        window_size=2,
        drop_path_rate=0.0,
        frozen_stages=2,
        init_cfg=None,
    ),
)

tta_pipeline = None
tta_model = dict(type='SegTTAModel')

train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='mmswin.ListedPairs',
        data_prefix=dict(img_path='', seg_map_path=''),
        data_root=data_root,
        ann_file='/runs/segmentor_recipe/data_lists/train-b2ed99d9.json',
        metainfo=metainfo,
        pipeline=train_pipeline,
    ),
    persistent_workers=False,
)

val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='mmswin.ListedPairs',
        data_prefix=dict(img_path='', seg_map_path=''),
        data_root=data_root,
        ann_file='/runs/segmentor_recipe/data_lists/val-1bc8c34d.json',
        metainfo=metainfo,
        pipeline=test_pipeline,
        test_mode=True,
    ),
    persistent_workers=False,
)

test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='mmswin.ListedPairs',
        data_prefix=dict(img_path='', seg_map_path=''),
        data_root=data_root,
        ann_file='/runs/segmentor_recipe/data_lists/val-1bc8c34d.json',
        metainfo=metainfo,
        pipeline=test_pipeline,
        test_mode=True,
    ),
    persistent_workers=False,
)

val_evaluator = dict(type='IoUMetric', iou_metrics=['mIoU'])
test_evaluator = dict(type='IoUMetric', iou_metrics=['mIoU'])

optim_wrapper = dict(
    type='OptimWrapper',
    constructor='mmswin.ComposingConstructor',
    optimizer=dict(type='AdamW', betas=(0.9, 0.999), lr=0.00141, weight_decay=0.01),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        custom_keys=dict(
            absolute_pos_embed=dict(decay_mult=0.0),
            cls_token=dict(decay_mult=0.0),
            relative_position_bias_table=dict(decay_mult=0.0),
            cpb_mlp=dict(decay_mult=0.0),
            logit_scale=dict(decay_mult=0.0),
            conv_seg=dict(lr_mult=10),
        ),
        backbone_lr_mult=0.1,
    ),
    clip_grad=dict(max_norm=5),
)

auto_scale_lr = dict(enable=False, base_batch_size=2)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
train_cfg = dict(type='IterBasedTrainLoop', max_iters=2, val_interval=2)
param_scheduler = [dict(type='CosineAnnealingLR', eta_min=0.0, by_epoch=False)]

default_hooks = dict(
    accelerate=dict(type='mmswin.AccelerateHook'),
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='mmswin.CheckpointHook', interval=1, by_epoch=False, max_keep_ckpts=1),
    visualization=dict(type='SegVisualizationHook'),
)

visualizer = dict(
    type='SegLocalVisualizer',
    name='visualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)

log_processor = dict(type='LogProcessor', window_size=50, by_epoch=False)

env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)

log_level = 'INFO'
load_from = '/runs/first_segmentor_recipe/iter_2.pth'
resume = False
custom_imports = dict(imports=['mmswin.seg'])
work_dir = '/runs/segmentor_recipe'
launcher = 'none'
adapted_to = dict(fingerprint='24f4ebea6e687f89', flags=dict(), zoom=1, recipe=True, crop=32)
custom_hooks = [dict(type='mmswin.MatchingHeadsHook', classes=('0', '1', '2'))]
