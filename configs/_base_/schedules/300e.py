# ImageNet-1K from scratch, for 8 GPUs of 128 images. Gradients are clipped at 5, as in the authors'
# code; the paper says 1.
_base_ = "./adamw.py"

optim_wrapper = dict(
    optimizer=dict(lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0.0, flat_decay_mult=0.0),
    clip_grad=dict(max_norm=5.0),
)
auto_scale_lr = dict(base_batch_size=1024)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=300, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=20, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, begin=20, convert_to_iter_based=True),
]
