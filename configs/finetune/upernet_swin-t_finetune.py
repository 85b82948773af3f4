# Fine-tuning a segmentor on your data: a light UperNet, Swin-T from ImageNet-1K.
_base_ = [
    "../_base_/models/upernet.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/finetune.py",
    "../_base_/runtime/seg.py",
]
custom_imports = dict(imports=["mmswin.seg"])

# With --data, the length, the images' size and the crop follow from the data.
fit_to_data = dict(effort=260)

model = dict(
    data_preprocessor=dict(size=(224, 224)),
    backbone=dict(
        type="mmswin.SwinTransformer",
        arch="tiny",
        window_size=7,
        drop_path_rate=0.0,
        frozen_stages=2,
        init_cfg=dict(type="Pretrained", checkpoint="timm/swin_tiny_patch4_window7_224.ms_in1k"),
    ),
    decode_head=dict(
        in_channels=[96, 192, 384, 768],
        channels=64,
        dropout_ratio=0.0,
        loss_decode=[dict(type="CrossEntropyLoss"), dict(type="mmswin.BatchDiceLoss")],
    ),
    auxiliary_head=None,
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", scale=(2048, 512), ratio_range=(0.8, 1.3), keep_ratio=True),
    dict(type="mmswin.BalancedCrop", crop_size=(224, 224)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion", hue_delta=9),
    dict(type="PackSegInputs"),
]
tta_pipeline = None
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))

auto_scale_lr = dict(base_batch_size=4)
# The classifier starts near zero, and a short run would end before it had grown.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(conv_seg=dict(lr_mult=10))))
default_hooks = dict(checkpoint=dict(interval=250, max_keep_ckpts=1))
