# Cascade Mask R-CNN, Swin-T shifted by padding.
_base_ = "../cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"

# It computes what the cyclic shift does, so the ordinary ImageNet weights are its own.
model = dict(backbone=dict(attn_method="padded"))
