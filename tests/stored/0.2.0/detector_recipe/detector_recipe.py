# detector_recipe, adapted by `mmswin train --data /sets/boxes`.
#
# Layout:        COCO JSON, in annotations.json
# Split:         2 train, 1 val; a fixed random 20% are held out (--val-fraction, --split-seed)
# Classes:       2 in every head: cat, dog (--classes)
# Model:         boxes and masks (--boxes-only)
# Input:         3 channels (--bands); the config's mean and std (--normalize)
# Size:          a typical 48x32 becomes 96x64 (--zoom)
# Heads:         4 channels wide (--head-width)
# Crop:          trains on crops of 32x32 (--crop)
# Frozen:        the backbone's stem and 2 stages (--freeze)
# Schedule:      2 steps of 2 images, or 2 epochs (--batch-size, --epochs, --steps)
# Learning rate: 0.00106, from 0.0015 at 4 images by the square root (--lr); no steps of warm-up
#                (--warmup)

default_scope = 'mmdet'
data_root = '/sets/boxes'
metainfo = dict(classes=('cat', 'dog'), palette=[(255, 38, 38), (38, 101, 255)])

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True, with_mask=True, poly2mask=False),
    dict(type='RandomResize', scale=(192, 64), ratio_range=(0.8, 1.25), keep_ratio=True),
    dict(type='mmswin.BalancedCrop', crop_size=(32, 32)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]

test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(192, 64), keep_ratio=True),
    dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
    dict(
        type='PackDetInputs',
        meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
    ),
]

model = dict(
    type='CascadeRCNN',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_mask=True,
        pad_size_divisor=32,
    ),
    neck=dict(type='FPN', out_channels=4, num_outs=5, in_channels=[4, 8, 16, 32]),
    rpn_head=dict(
        type='RPNHead',
        in_channels=4,
        feat_channels=4,
        anchor_generator=dict(
            type='AnchorGenerator',
            scales=[5],
            ratios=[0.5, 1.0, 2.0],
            strides=[4, 8, 16, 32, 64],
        ),
        bbox_coder=dict(type='DeltaXYWHBBoxCoder'),
        loss_cls=dict(type='CrossEntropyLoss', use_sigmoid=True),
        loss_bbox=dict(type='SmoothL1Loss', beta=0.1111111111111111),
    ),
    roi_head=dict(
        type='CascadeRoIHead',
        num_stages=3,
        stage_loss_weights=[1, 0.5, 0.25],
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=3, sampling_ratio=2),
            out_channels=4,
            featmap_strides=[4, 8, 16, 32],
            finest_scale=28,
        ),
        bbox_head=[
            dict(
                type='ConvFCBBoxHead',
                num_classes=2,
                in_channels=4,
                num_shared_convs=1,
                conv_out_channels=4,
                norm_cfg=dict(type='SyncBN'),
                num_shared_fcs=1,
                fc_out_channels=4,
                reg_class_agnostic=True,
                reg_decoded_bbox=True,
                bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.1, 0.1, 0.2, 0.2]),
                loss_cls=dict(type='CrossEntropyLoss'),
                loss_bbox=dict(type='GIoULoss', loss_weight=10.0),
                roi_feat_size=3,
            ),
            dict(
                type='ConvFCBBoxHead',
                num_classes=2,
                in_channels=4,
                num_shared_convs=1,
                conv_out_channels=4,
                norm_cfg=dict(type='SyncBN'),
                num_shared_fcs=1,
                fc_out_channels=4,
                reg_class_agnostic=True,
                reg_decoded_bbox=True,
                bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.05, 0.05, 0.1, 0.1]),
                loss_cls=dict(type='CrossEntropyLoss'),
                loss_bbox=dict(type='GIoULoss', loss_weight=10.0),
                roi_feat_size=3,
            ),
            dict(
                type='ConvFCBBoxHead',
                num_classes=2,
                in_channels=4,
                num_shared_convs=1,
                conv_out_channels=4,
                norm_cfg=dict(type='SyncBN'),
                num_shared_fcs=1,
                fc_out_channels=4,
                reg_class_agnostic=True,
                reg_decoded_bbox=True,
                bbox_coder=dict(
                    type='DeltaXYWHBBoxCoder',
                    target_stds=[0.033, 0.033, 0.067, 0.067],
                ),
                loss_cls=dict(type='CrossEntropyLoss'),
                loss_bbox=dict(type='GIoULoss', loss_weight=10.0),
                roi_feat_size=3,
            ),
        ],
        mask_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=14, sampling_ratio=2),
            out_channels=4,
            featmap_strides=[4, 8, 16, 32],
        ),
        mask_head=dict(
            type='FCNMaskHead',
            num_classes=2,
            in_channels=4,
            num_convs=2,
            conv_out_channels=4,
            class_agnostic=True,
            norm_cfg=dict(type='SyncBN'),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(
                type='MaxIoUAssigner',
                pos_iou_thr=0.7,
                neg_iou_thr=0.3,
                min_pos_iou=0.3,
                ignore_iof_thr=0.5,
            ),
            sampler=dict(
                type='RandomSampler',
                num=128,
                pos_fraction=0.5,
                add_gt_as_proposals=False,
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(
            nms_pre=200,
            max_per_img=200,
            nms=dict(type='nms', iou_threshold=0.7),
            min_bbox_size=0,
        ),
        rcnn=[
            dict(
                assigner=dict(
                    type='MaxIoUAssigner',
                    pos_iou_thr=0.5,
                    neg_iou_thr=0.5,
                    min_pos_iou=0.5,
                    match_low_quality=False,
                    ignore_iof_thr=0.5,
                ),
                sampler=dict(
                    type='RandomSampler',
                    num=48,
                    pos_fraction=0.25,
                    add_gt_as_proposals=True,
                ),
                mask_size=28,
                pos_weight=-1,
            ),
            dict(
                assigner=dict(
                    type='MaxIoUAssigner',
                    pos_iou_thr=0.6,
                    neg_iou_thr=0.6,
                    min_pos_iou=0.6,
                    match_low_quality=False,
                    ignore_iof_thr=0.5,
                ),
                sampler=dict(
                    type='RandomSampler',
                    num=48,
                    pos_fraction=0.25,
                    add_gt_as_proposals=True,
                ),
                mask_size=28,
                pos_weight=-1,
            ),
            dict(
                assigner=dict(
                    type='MaxIoUAssigner',
                    pos_iou_thr=0.7,
                    neg_iou_thr=0.7,
                    min_pos_iou=0.7,
                    match_low_quality=False,
                    ignore_iof_thr=0.5,
                ),
                sampler=dict(
                    type='RandomSampler',
                    num=48,
                    pos_fraction=0.25,
                    add_gt_as_proposals=True,
                ),
                mask_size=28,
                pos_weight=-1,
            ),
        ],
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=500,
            max_per_img=300,
            nms=dict(type='nms', iou_threshold=0.7),
            min_bbox_size=0,
        ),
        rcnn=dict(
            score_thr=0.05,
            nms=dict(type='nms', iou_threshold=0.5),
            max_per_img=10,
            mask_thr_binary=0.5,
        ),
    ),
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

tta_model = dict(type='mmswin.det.tta.MultiViewDetector')

train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    batch_sampler=None,
    dataset=dict(
        type='CocoDataset',
        data_prefix=dict(img=''),
        data_root=data_root,
        ann_file='/runs/detector_recipe/data_lists/train-d068c461.json',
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
        ann_file='/runs/detector_recipe/data_lists/val-481fa42b.json',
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
        type='CocoDataset',
        data_prefix=dict(img=''),
        data_root=data_root,
        ann_file='/runs/detector_recipe/data_lists/val-481fa42b.json',
        metainfo=metainfo,
        pipeline=test_pipeline,
        test_mode=True,
    ),
    persistent_workers=False,
)

val_evaluator = dict(
    type='CocoMetric',
    ann_file='/runs/detector_recipe/data_lists/val-481fa42b.json',
    metric=['bbox', 'segm'],
)

test_evaluator = dict(
    type='CocoMetric',
    ann_file='/runs/detector_recipe/data_lists/val-481fa42b.json',
    metric=['bbox', 'segm'],
)

optim_wrapper = dict(
    type='OptimWrapper',
    constructor='mmswin.ComposingConstructor',
    optimizer=dict(type='AdamW', betas=(0.9, 0.999), lr=0.00106, weight_decay=0.01),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        custom_keys=dict(
            absolute_pos_embed=dict(decay_mult=0.0),
            cls_token=dict(decay_mult=0.0),
            relative_position_bias_table=dict(decay_mult=0.0),
            cpb_mlp=dict(decay_mult=0.0),
            logit_scale=dict(decay_mult=0.0),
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
    visualization=dict(type='DetVisualizationHook'),
)

visualizer = dict(
    type='DetLocalVisualizer',
    name='visualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)

log_processor = dict(type='LogProcessor', window_size=50, by_epoch=False)

env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)

log_level = 'INFO'
load_from = '/runs/first_detector_recipe/iter_2.pth'
resume = False
work_dir = '/runs/detector_recipe'
launcher = 'none'
adapted_to = dict(fingerprint='d0076771767cd0fd', flags=dict(), zoom=1, recipe=True, crop=32)
custom_hooks = [dict(type='mmswin.MatchingHeadsHook', classes=('cat', 'dog'))]
