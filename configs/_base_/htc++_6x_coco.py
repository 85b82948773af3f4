# HTC++ without a backbone, from the paper's appendix; the authors released no config. The paper's
# parameters and FLOPs imply the cascade's box heads, with one box for all classes, HTC's semantic
# branch, and a whole transformer block as the global layer. The rest of what it leaves open is as
# in mmdet's HTC, and the optimiser is the cascade's.
_base_ = "./cascade-mask-rcnn_3x_coco.py"
custom_imports = dict(imports=["mmswin.det.htc"])

for head in _base_.model.roi_head.bbox_head:
    head.update(reg_class_agnostic=True)
for stage in _base_.model.train_cfg.rcnn:
    stage.assigner.update(match_low_quality=True)
del head, stage

model = dict(
    type="HybridTaskCascade",
    data_preprocessor=dict(pad_seg=True),
    neck=dict(type="mmswin.GlobalAttentionFPN"),
    roi_head=dict(
        type="mmswin.HybridTaskCascadeRoIHead",
        mask_head=[
            dict(
                type="HTCMaskHead",
                num_classes=80,
                in_channels=256,
                num_convs=4,
                conv_out_channels=256,
                with_conv_res=follows_another,
            )
            for follows_another in (False, True, True)
        ],
        semantic_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=14, sampling_ratio=0),
            out_channels=256,
            featmap_strides=[8],
        ),
        semantic_head=dict(
            type="FusedSemanticHead",
            num_classes=183,
            num_ins=5,
            fusion_level=1,
            in_channels=256,
            conv_out_channels=256,
        ),
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.001, nms=dict(type="soft_nms"))),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True, with_seg=True),
    dict(type="mmswin.InstaBoost", prob=0.5),
    dict(type="RandomResize", scale=[(1600, 400), (1600, 1400)], keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    dataset=dict(data_prefix=dict(seg="stuffthingmaps/train2017/"), pipeline=train_pipeline)
)

# The paper gives no test sizes. Ours: the cascade's, and for --tta these, each also flipped.
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)],
            [
                dict(type="Resize", scale=(short_side * 5 // 3, short_side), keep_ratio=True)
                for short_side in range(600, 1401, 200)
            ],
            [dict(type="LoadAnnotations", with_bbox=True)],
            [dict(type="PackDetInputs")],
        ],
    ),
]

train_cfg = dict(max_epochs=72)
_base_.param_scheduler[1].milestones = [63, 69]
