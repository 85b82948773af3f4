# A short run from pretrained weights, in which the new heads learn ten times as fast as the rest.
_base_ = "./adamw.py"

optim_wrapper = dict(
    optimizer=dict(lr=2e-3, weight_decay=0.01),
    paramwise_cfg=dict(backbone_lr_mult=0.1),
    clip_grad=dict(max_norm=5),
)
train_cfg = dict(type="IterBasedTrainLoop", max_iters=1000, val_interval=1000)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min=0.0, by_epoch=False),
]
