# ImageNet-1K at 384, where the authors test on the whole image, squeezed square.
_base_ = "./imagenet.py"

_base_.train_pipeline[1].scale = 384
_base_.test_pipeline[1:3] = [
    dict(type="Resize", scale=(384, 384), backend="pillow", interpolation="bicubic")
]
train_dataloader = dict(batch_size=64, dataset=dict(pipeline=_base_.train_pipeline))
val_dataloader = test_dataloader = dict(batch_size=64, dataset=dict(pipeline=_base_.test_pipeline))
