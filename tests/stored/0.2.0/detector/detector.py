# detector, adapted by `mmswin train --data /sets/boxes`.
#
# Layout:        COCO JSON, in annotations.json
# Split:         2 train, 1 val; a fixed random 20% are held out (--val-fraction, --split-seed)
# Classes:       2 in every head: cat, dog (--classes)
# Model:         boxes only, as the config has no mask head
# Input:         3 channels (--bands); the config's mean and std (--normalize)
# Size:          a typical 48x32 becomes 120x80 (--zoom)
# Schedule:      1 step of 2 images, or 1 epoch (--batch-size, --epochs)
# Learning rate: 3.54e-05, the config's (--lr); no steps of warm-up (--warmup)

default_scope = 'mmdet'
data_root = '/sets/boxes'
metainfo = dict(classes=('cat', 'dog'), palette=[(255, 38, 38), (38, 101, 255)])

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='RandomFlip', prob=0.5),
    dict(
        type='RandomApply',
        prob=0.5,
        transforms=[
            dict(
                type='RandomChoiceResize',
                scales=[(40, 133), (50, 133), (60, 133)],
                keep_ratio=True,
            ),
            dict(
                type='RandomCrop',
                crop_type='absolute_range',
                crop_size=(38, 60),
                allow_negative_crop=True,
            ),
        ],
    ),
    dict(
        type='RandomChoiceResize',
        scales=[
            (48, 133), (51, 133), (54, 133), (58, 133), (61, 133), (64, 133), (67, 133), (70, 133),
            (74, 133), (77, 133), (80, 133),
        ],
        keep_ratio=True,
    ),
    dict(type='PackDetInputs'),
]

test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(133, 80), keep_ratio=True),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(
        type='PackDetInputs',
        meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
    ),
]

model = dict(
    type='ATSS',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    neck=dict(
        type='FPN',
        out_channels=4,
        start_level=1,
        add_extra_convs='on_output',
        num_outs=5,
        in_channels=[4, 8],
    ),
    bbox_head=dict(
        type='ATSSHead',
        num_classes=2,
        in_channels=4,
        feat_channels=4,
        stacked_convs=1,
        norm_cfg=dict(type='GN', num_groups=2, requires_grad=True),
        anchor_generator=dict(
            type='AnchorGenerator',
            ratios=[1.0],
            octave_base_scale=8,
            scales_per_octave=1,
            strides=[8, 16, 32, 64, 128],
        ),
        bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.1, 0.1, 0.2, 0.2]),
        loss_cls=dict(type='FocalLoss', use_sigmoid=True),
        loss_bbox=dict(type='GIoULoss', loss_weight=2.0),
        loss_centerness=dict(type='CrossEntropyLoss', use_sigmoid=True),
    ),
    train_cfg=dict(assigner=dict(type='ATSSAssigner', topk=9), allowed_border=-1, pos_weight=-1),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type='nms', iou_threshold=0.6),
        max_per_img=100,
    ),
    backbone=dict(
        type='mmswin.SwinTransformerV2',
        embed_dims=4,
        out_indices=(0, 1),
        depths=(1, 1),
        num_heads=(1, 1),
        strides=(4, 2),
        mlp_ratio=1,
        window_size=4,
        init_cfg=None,
    ),
)

tta_model = dict(type='mmswin.det.tta.MultiViewDetector')

train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=True),
    batch_sampler=dict(type='AspectRatioBatchSampler'),
    dataset=dict(
        type='CocoDataset',
        data_prefix=dict(img=''),
        data_root=data_root,
        ann_file='/runs/detector/data_lists/train-d068c461.json',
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
        type='CocoDataset',
        data_prefix=dict(img=''),
        data_root=data_root,
        ann_file='/runs/detector/data_lists/val-481fa42b.json',
        metainfo=metainfo,
        pipeline=test_pipeline,
        test_mode=True,
    ),
    persistent_workers=False,
)

test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='CocoDataset',
        data_prefix=dict(img=''),
        data_root=data_root,
        ann_file='/runs/detector/data_lists/val-481fa42b.json',
        metainfo=metainfo,
        pipeline=test_pipeline,
        test_mode=True,
    ),
)

val_evaluator = dict(
    type='CocoMetric',
    ann_file='/runs/detector/data_lists/val-481fa42b.json',
    metric=['bbox'],
)

test_evaluator = dict(
    type='CocoMetric',
    ann_file='/runs/detector/data_lists/val-481fa42b.json',
    metric=['bbox'],
)

optim_wrapper = dict(
    type='OptimWrapper',
    constructor='mmswin.ComposingConstructor',
    optimizer=dict(type='AdamW', betas=(0.9, 0.999), lr=3.54e-05, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        custom_keys=dict(
            absolute_pos_embed=dict(decay_mult=0.0),
            cls_token=dict(decay_mult=0.0),
            relative_position_bias_table=dict(decay_mult=0.0),
            cpb_mlp=dict(decay_mult=0.0),
            logit_scale=dict(decay_mult=0.0),
        ),
    ),
)

auto_scale_lr = dict(enable=False, base_batch_size=2)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1, val_interval=1)
param_scheduler = [dict(type='MultiStepLR', milestones=[1, 1], gamma=0.1, by_epoch=True)]

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='mmswin.CheckpointHook', interval=1),
    visualization=dict(type='DetVisualizationHook'),
)

visualizer = dict(
    type='DetLocalVisualizer',
    name='visualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)

log_processor = dict(type='LogProcessor', window_size=50, by_epoch=True)

env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)

log_level = 'INFO'
load_from = None
resume = False
randomness = dict(seed=0)
work_dir = '/runs/detector'
launcher = 'none'
adapted_to = dict(fingerprint='d0076771767cd0fd', flags=dict(), zoom=0.1)
