# The segmentor of `mmswin demo`, on the scenes that it generates.
_base_ = "../upernet/upernet_swin-micro_cpu_ade20k-128x128.py"

data_root = "work_dirs/demo/scenes/"
dataset = dict(
    type="BaseSegDataset",
    data_root=data_root,
    img_suffix=".png",
    metainfo=dict(
        classes=("background", "disc", "triangle", "star"),
        palette=[(0, 0, 0), (230, 60, 60), (40, 190, 90), (60, 120, 255)],
    ),
)

model = dict(
    data_preprocessor=dict(size=(96, 96)),
    backbone=dict(window_size=6, depths=(2, 2, 1, 1)),
    decode_head=dict(num_classes=4, channels=32),
    auxiliary_head=dict(num_classes=4),
    test_cfg=dict(crop_size=(96, 96), stride=(64, 64)),
)

_base_.test_pipeline[1].scale = (96, 96)
_base_.tta_pipeline[1].transforms[0] = [dict(type="Resize", scale=(96, 96), keep_ratio=True)]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(
    dataset=dict(
        **dataset,
        data_prefix=dict(img_path="images/train", seg_map_path="labels/train"),
        pipeline=train_pipeline,
    )
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        **dataset,
        data_prefix=dict(img_path="images/val", seg_map_path="labels/val"),
        pipeline=_base_.test_pipeline,
    )
)

train_cfg = dict(max_iters=800)
default_hooks = dict(checkpoint=dict(interval=1000))
randomness = dict(seed=0)
