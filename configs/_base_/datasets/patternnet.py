# PatternNet (Zhou et al. 2018): 38 folders of 800 aerial images, 256 pixels wide. No augmentation.
# A fixed fifth is held out. For less data, set train_dataloader.dataset.percent to 10 or 40.
data_root = "data/PatternNet/images/"
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(256, 256)),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    batch_size=64,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="mmswin.SplitFolders",
        data_root=data_root,
        split="train",
        percent=100,
        pipeline=pipeline,
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=64,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="mmswin.SplitFolders", data_root=data_root, split="test", pipeline=pipeline),
)
val_evaluator = test_evaluator = dict(type="Accuracy", topk=(1,))
