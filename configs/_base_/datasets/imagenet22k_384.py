# ImageNet-22K at 384, labelled as the authors' heads are.
# Their split was not released, so a fixed hundredth of each class is held out.
_base_ = "./imagenet_384.py"

data_root = "data/imagenet22k/"
data_preprocessor = dict(num_classes=21841)
train_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="mmswin.ImageNet22K",
        data_root=data_root,
        split="train",
        pipeline=_base_.train_pipeline,
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="mmswin.ImageNet22K",
        data_root=data_root,
        split="test",
        pipeline=_base_.test_pipeline,
    ),
)
