# Fine-tuning a classifier on your data: Swin-T from ImageNet-1K.
_base_ = [
    "../_base_/models/swin-classifier.py",
    "../_base_/datasets/imagenet.py",
    "../_base_/schedules/finetune.py",
    "../_base_/runtime/cls.py",
]
custom_imports = dict(imports=["mmswin.runs.pretrained_head"])
custom_hooks = [dict(type="mmswin.PretrainedHeadHook")]

# With --data, the length and the images' size follow from the data.
fit_to_data = dict(effort=390)

model = dict(
    backbone=dict(
        arch="tiny",
        drop_path_rate=0.0,
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="timm/swin_tiny_patch4_window7_224.ms_in1k"),
    ),
    head=dict(in_channels=768),
    train_cfg=None,
)

# Images are squeezed and not cut, since what tells the classes apart may lie at their edge.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(256, 256), backend="pillow", interpolation="bicubic"),
    dict(
        type="RandomResizedCrop",
        scale=224,
        crop_ratio_range=(0.6, 1.0),
        backend="pillow",
        interpolation="bicubic",
    ),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(224, 224), backend="pillow", interpolation="bicubic"),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    batch_size=16,
    num_workers=2,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(
    batch_size=16, num_workers=2, dataset=dict(pipeline=test_pipeline)
)

auto_scale_lr = dict(base_batch_size=16)
default_hooks = dict(
    logger=dict(log_metric_by_epoch=False), checkpoint=dict(by_epoch=False, interval=250)
)
log_processor = dict(by_epoch=False)
