# classifier, adapted by `mmswin train --data /sets/classes`.
#
# Layout:        a folder for each class, in ./
# Split:         5 train, 1 val; a fixed random 20% are held out (--val-fraction, --split-seed)
# Classes:       2 in every head: cat, dog (--classes)
# Input:         3 channels (--bands); the config's mean and std (--normalize)
# Schedule:      2 steps of 2 images, or 1 epoch (--batch-size, --epochs)
# Learning rate: 0.000177, from 0.001 at 64 images by the square root (--lr); no steps of warm-up
#                (--warmup)

default_scope = 'mmpretrain'
data_root = '/sets/classes'
metainfo = dict(classes=('cat', 'dog'))

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(256, 256)),
    dict(type='PackInputs'),
]

test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(256, 256)),
    dict(type='PackInputs'),
]

model = dict(
    type='ImageClassifier',
    backbone=dict(
        type='mmswin.EquivariantViT',
        img_size=256,
        patch_size=64,
        depth=1,
        num_heads=1,
        attention='coupled',
        group='D4',
        grid='square',
        embed_dims=16,
        mlp_ratio=1,
    ),
    head=dict(
        type='LinearClsHead',
        num_classes=2,
        loss=dict(type='CrossEntropyLoss'),
        in_channels=12,
    ),
)

data_preprocessor = dict(
    mean=[123.675, 116.28, 103.53],
    std=[58.395, 57.12, 57.375],
    to_rgb=True,
    num_classes=2,
)

train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='BaseDataset',
        data_prefix=dict(img_path=''),
        data_root=data_root,
        ann_file='/sets/runs/classifier/data_lists/train-3bde586b.json',
        metainfo=metainfo,
        pipeline=train_pipeline,
    ),
    drop_last=True,
)

val_dataloader = dict(
    batch_size=64,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='BaseDataset',
        data_prefix=dict(img_path=''),
        data_root=data_root,
        ann_file='/sets/runs/classifier/data_lists/val-5a873206.json',
        metainfo=metainfo,
        pipeline=train_pipeline,
        test_mode=True,
    ),
)

test_dataloader = dict(
    batch_size=64,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='BaseDataset',
        data_prefix=dict(img_path=''),
        data_root=data_root,
        ann_file='/sets/runs/classifier/data_lists/val-5a873206.json',
        metainfo=metainfo,
        pipeline=train_pipeline,
        test_mode=True,
    ),
)

val_evaluator = dict(type='Accuracy', topk=(1,))
test_evaluator = dict(type='Accuracy', topk=(1,))

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='mmswin.CheckpointHook', interval=1, max_keep_ckpts=1),
    visualization=dict(type='VisualizationHook', enable=False),
)

visualizer = dict(
    type='UniversalVisualizer',
    name='visualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)

log_processor = dict(type='LogProcessor', window_size=50, by_epoch=True)

env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)

log_level = 'INFO'
load_from = None
resume = False

optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=0.000177, weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0.0,
        flat_decay_mult=0.0,
        custom_keys=dict(position=dict(decay_mult=0.0)),
    ),
)

param_scheduler = [dict(type='CosineAnnealingLR', begin=0, convert_to_iter_based=True)]
auto_scale_lr = dict(enable=False, base_batch_size=2)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1, val_interval=1)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
randomness = dict(seed=0)
work_dir = 'runs/classifier'
launcher = 'none'
adapted_to = dict(fingerprint='c673912ac8ca9d3d', flags=dict(), zoom=1)
