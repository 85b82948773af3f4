# The Swin authors' RepPoints v2, without a backbone, which must give strides 8, 16 and 32.
custom_imports = dict(imports=["mmswin.det.reppoints"])

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    neck=dict(
        type="mmswin.BiFPN",
        out_channels=256,
        num_outs=5,
        num_repeat=2,
        norm_cfg=dict(type="GN", num_groups=32),
    ),
    bbox_head=dict(
        type="mmswin.RepPointsV2Head",
        num_classes=80,
        in_channels=256,
        feat_channels=256,
        point_feat_channels=256,
        corner_dim=64,
        stacked_convs=3,
        point_strides=[8, 16, 32, 64, 128],
        norm_cfg=dict(type="GN", num_groups=32),
        loss_cls=dict(type="QualityFocalLoss", beta=2.0, loss_weight=1.0),
        loss_bbox_init=dict(type="GIoULoss", loss_weight=1.0),
        loss_bbox_refine=dict(type="GIoULoss", loss_weight=2.0),
        loss_heatmap=dict(type="GaussianFocalLoss", alpha=2.0, gamma=4.0, loss_weight=0.25),
        loss_offset=dict(type="SmoothL1Loss", beta=1 / 9, loss_weight=1.0),
        loss_sem=dict(type="FocalLoss", gamma=2.0, alpha=0.25, loss_weight=0.1),
    ),
    train_cfg=dict(
        init=dict(assigner=dict(type="mmswin.NearestPointAssigner", scale=4, pos_num=1)),
        refine=dict(assigner=dict(type="ATSSAssigner", topk=9)),
        heatmap=dict(gaussian_iou=0.7),
    ),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100
    ),
)
