# UperNet, Swin-B from ImageNet-22K, in crops of 640.
_base_ = "./upernet_swin-b_160k_ade20k-512x512.py"

model = dict(
    data_preprocessor=dict(size=(640, 640)),
    backbone=dict(
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://github.com/SwinTransformer/storage/releases/download/"
            "v1.0.0/swin_base_patch4_window7_224_22k.pth",
        ),
    ),
    test_cfg=dict(crop_size=(640, 640), stride=(426, 426)),
)

_base_.train_pipeline[2].scale = _base_.test_pipeline[1].scale = (2560, 640)
_base_.train_pipeline[3].crop_size = (640, 640)
_base_.tta_pipeline[1].transforms[0] = [
    dict(type="Resize", scale=(640 * quarters, 160 * quarters), keep_ratio=True)
    for quarters in range(2, 8)
]
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
