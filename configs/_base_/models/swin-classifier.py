# The authors' classifier. A child adds the backbone's size and the head's inputs.
model = dict(
    type="ImageClassifier",
    # Unlike a detector's Swin, it does not shift the last stage's single window.
    backbone=dict(
        type="mmswin.SwinTransformer", window_size=7, small_map="shrink", out_indices=(3,)
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LinearClsHead",
        num_classes=1000,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
        init_cfg=dict(type="TruncNormal", layer="Linear", std=0.02),
    ),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]),
)
