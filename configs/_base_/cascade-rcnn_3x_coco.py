# The paper's cascade without its mask heads. A child adds the backbone and the neck's inputs.
_base_ = [
    "./models/cascade-mask-rcnn_fpn.py",
    "./datasets/coco-boxes.py",
    "./schedules/3x.py",
    "./runtime/det.py",
]

model = dict(
    data_preprocessor=dict(pad_mask=False), roi_head=dict(mask_roi_extractor=None, mask_head=None)
)
