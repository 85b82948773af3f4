# The detector of `mmswin demo`, on the scenes that it generates.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-micro_fpn_cpu_coco.py"

data_root = "work_dirs/demo/scenes/"
metainfo = dict(
    classes=("disc", "triangle", "star"), palette=[(230, 60, 60), (40, 190, 90), (60, 120, 255)]
)

for head in _base_.model.roi_head.bbox_head:
    head.update(num_classes=3, fc_out_channels=128)
for stage in _base_.model.train_cfg.rcnn:
    stage.sampler.update(num=32)
del head, stage
model = dict(
    backbone=dict(window_size=6, depths=(2, 2, 1, 1)),
    roi_head=dict(mask_head=dict(num_classes=3)),
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=100)),
)

_base_.test_pipeline[1].scale = (96, 96)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    dataset=dict(
        data_root=data_root,
        metainfo=metainfo,
        ann_file="train.json",
        data_prefix=dict(img="images/train/"),
        pipeline=train_pipeline,
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        data_root=data_root,
        metainfo=metainfo,
        ann_file="val.json",
        data_prefix=dict(img="images/val/"),
        pipeline=_base_.test_pipeline,
    )
)
val_evaluator = test_evaluator = dict(ann_file=data_root + "val.json")

train_cfg = dict(max_iters=300)
default_hooks = dict(checkpoint=dict(interval=1000))
randomness = dict(seed=0)
