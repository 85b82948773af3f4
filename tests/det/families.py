"""The shipped detectors, shrunk until a step takes a moment."""

from mmengine.registry import MODELS, DefaultScope

from mmswin.config.adaptation import sizes
from mmswin.runs.config import load_config
from mmswin.settings import nested_dicts
from tests.helpers import SMALL, randomise

WITH_MASKS = ["mask-rcnn", "htc++"]
FAMILIES = [*WITH_MASKS, "cascade-rcnn", "atss", "sparse-rcnn", "reppoints-v2"]
_NAMES = {"htc++": "htc++_swin-b_fpn_6x_coco", "reppoints-v2": "reppoints-v2_swin-t_bifpn_3x_coco"}
_WIDTHS = ("channels", "proposal_feature_channel")
_LIMITS = {"nms_pre": 50, "max_per_img": 20, "num_proposals": 20, "num": 16, "num_groups": 4}


def shrunk(family, options=None, work_dir=None):
    cfg = load_config(_NAMES.get(family, f"{family}_swin-t_fpn_3x_coco"), options, work_dir)
    for part in nested_dicts(cfg.model):
        part.update({key: 16 for key in part if key.endswith(_WIDTHS)})
        part.update({key: _LIMITS[key] for key in part if key in _LIMITS})
        part.update({key: 0.0 for key in part if key == "score_thr"})
    cfg.model.backbone.update(SMALL, arch=None, init_cfg=None, depths=(1, 1, 1, 1))
    cfg.model.neck.in_channels = [8 << i for i in cfg.model.backbone.get("out_indices", range(4))]
    if family == "reppoints-v2":  # random weights invert most boxes, and NMS never merges those
        cfg.model.test_cfg.update(min_bbox_size=0)
    sizes.zoom(cfg, 0.1)
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.num_workers = 0
    return cfg


def random_detector(cfg):
    with DefaultScope.overwrite_default_scope("mmdet"):
        detector = randomise(MODELS.build(cfg.model)).eval().requires_grad_(False)
    if cfg.model.type == "SparseRCNN":  # as centres and sizes, which must be positive
        detector.rpn_head.init_proposal_bboxes.weight.uniform_(0.2, 0.8)
    return detector
