# AdamW that leaves norms, position parameters, class tokens and V2's attention scale undecayed.
# Norms are found by their class, so that a ResNet's are exempt like a Swin's. The constructor lets
# further rules, such as backbone_lr_mult and layer_decay_rate, combine with these.
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="mmswin.ComposingConstructor",
    optimizer=dict(type="AdamW", betas=(0.9, 0.999)),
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
auto_scale_lr = dict(enable=False, base_batch_size=16)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
