"""One shipped config of each family, shrunk, and a batch for it."""

import torch
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import PixelData

from mmswin.acceleration import accelerate
from mmswin.runs.batches import seed_generators
from mmswin.runs.config import load_config
from mmswin.settings import nested_dicts
from tests.helpers import SMALL

_SWIN = {**SMALL, "arch": None, "depths": (1, 1, 1, 1), "drop_path_rate": 0.1}
FAMILIES = {
    "cascade-mask-rcnn_swin-t_fpn_3x_coco": _SWIN,
    "mask-rcnn_swin-t_fpn_3x_coco": _SWIN,
    "atss_swin-t_fpn_3x_coco": _SWIN,
    "sparse-rcnn_swin-t_fpn_3x_coco": _SWIN,
    "htc++_swin-b_fpn_6x_coco": _SWIN,
    "reppoints-v2_swin-t_bifpn_3x_coco": _SWIN,
    "upernet_deit-s_160k_ade20k-512x512": {"arch": None, "embed_dims": 8, "num_layers": 4}
    | {"num_heads": 2},
    "equivariant-upernet_swin-t-d4_160k_ade20k-512x512": {**_SWIN, "num_heads": (1, 1, 1, 1)},
    "swin-t_300e_in1k-224x224": _SWIN,
    "vit-d4_patternnet-256x256": {"img_size": 64, "embed_dims": 24, "depth": 2},
}
_LIMITS = {"nms_pre": 20, "max_per_img": 10, "num_proposals": 5, "num": 4, "num_groups": 4}
_LIMITS |= {"num_convs": 1, "stacked_convs": 2, "num_repeat": 1, "corner_dim": 8}


def small_config(name):
    cfg = load_config(name)
    for part in nested_dicts([value for key, value in cfg.model.items() if key != "backbone"]):
        part.update({key: 16 for key in part if key.endswith(("channels", "feature_channel"))})
        part.update({key: _LIMITS[key] for key in part if key in _LIMITS})
    cfg.model.backbone.update(FAMILIES[name], init_cfg=None)
    widths = MODELS.build(cfg.model.backbone).out_channels
    if "head" in cfg.model:
        cfg.model.head.in_channels = widths if isinstance(widths, int) else widths[-1]
        cfg.model.data_preprocessor = cfg.data_preprocessor
    elif "neck" in cfg.model:
        cfg.model.neck.in_channels = list(widths)
    else:
        cfg.model.decode_head.in_channels = list(widths)
        cfg.model.auxiliary_head.in_channels = widths[2]
        cfg.model.data_preprocessor.size = (64, 64)
    return cfg


def small_model(name):
    cfg = small_config(name)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        model = MODELS.build(cfg.model)
    model.init_weights()
    return cfg, accelerate(model)  # as in a run


def batch_for(cfg, rank):
    """Two images, which have objects only for rank 0."""
    seed_generators(rank)
    images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    if cfg.default_scope == "mmdet":
        from mmdet.testing import demo_mm_inputs

        counts, shapes = [2 - 2 * rank] * 2, [[3, 64, 64]] * 2
        batch = demo_mm_inputs(2, shapes, counts, with_mask=True, with_semantic=True)
        return {**batch, "inputs": list(images)}
    if cfg.default_scope == "mmseg":
        from mmseg.structures import SegDataSample

        maps = [PixelData(data=torch.randint(9, (1, 64, 64))) for _ in images]
        samples = [SegDataSample(gt_sem_seg=each) for each in maps]
        return {"inputs": list(images), "data_samples": samples}
    from mmpretrain.structures import DataSample

    return {"inputs": images, "data_samples": [DataSample().set_gt_label(n) for n in (rank, 5)]}
