# Sparse R-CNN without a backbone. The authors released no config: the neck and heads are mmdet's,
# with 300 proposals, which is the count that has the paper's FLOPs.
_base_ = ["./datasets/coco-boxes.py", "./schedules/3x.py", "./runtime/det.py"]

model = dict(
    type="SparseRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    neck=dict(type="FPN", out_channels=256, add_extra_convs="on_input", num_outs=4),
    rpn_head=dict(type="EmbeddingRPNHead", num_proposals=300, proposal_feature_channel=256),
    roi_head=dict(
        type="SparseRoIHead",
        num_stages=6,
        stage_loss_weights=[1] * 6,
        proposal_feature_channel=256,
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=2),
            out_channels=256,
            featmap_strides=[4, 8, 16, 32],
        ),
        # Each stage builds its own from this.
        bbox_head=dict(
            type="DIIHead",
            num_classes=80,
            in_channels=256,
            num_heads=8,
            feedforward_channels=2048,
            dynamic_conv_cfg=dict(
                type="DynamicConv", in_channels=256, feat_channels=64, out_channels=256
            ),
            bbox_coder=dict(
                type="DeltaXYWHBBoxCoder", clip_border=False, target_stds=[0.5, 0.5, 1.0, 1.0]
            ),
            loss_cls=dict(type="FocalLoss", use_sigmoid=True, loss_weight=2.0),
            loss_bbox=dict(type="L1Loss", loss_weight=5.0),
            loss_iou=dict(type="GIoULoss", loss_weight=2.0),
        ),
    ),
    train_cfg=dict(
        rpn=None,
        rcnn=[
            dict(
                assigner=dict(
                    type="HungarianAssigner",
                    match_costs=[
                        dict(type="FocalLossCost", weight=2.0),
                        dict(type="BBoxL1Cost", weight=5.0, box_format="xyxy"),
                        dict(type="IoUCost", iou_mode="giou", weight=2.0),
                    ],
                ),
                sampler=dict(type="PseudoSampler"),
                pos_weight=1,
            )
            for _ in range(6)
        ],
    ),
    test_cfg=dict(rpn=None, rcnn=dict(max_per_img=300)),
)

# The paper gives all its detectors one learning rate, four times Sparse R-CNN's own, and does not
# mention clipping. We keep Sparse R-CNN's clipping.
optim_wrapper = dict(clip_grad=dict(max_norm=1, norm_type=2))
