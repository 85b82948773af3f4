# Everything that the backbones share. A child adds the backbone and the neck's inputs.
_base_ = [
    "./models/mask-rcnn_fpn.py",
    "./datasets/coco.py",
    "./schedules/3x.py",
    "./runtime/det.py",
]
