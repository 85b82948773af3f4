# Everything that RepPoints v2's backbones share. A child adds the backbone and the neck's inputs.
_base_ = [
    "./models/reppoints-v2_bifpn.py",
    "./datasets/coco-boxes.py",
    "./schedules/3x.py",
    "./runtime/det.py",
]

# Short sides up to 960 and no crops, as in the authors' config. The paper says 480 to 800.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(
        type="RandomChoiceResize",
        scales=[(short_side, 1333) for short_side in range(480, 961, 32)],
        keep_ratio=True,
    ),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
