"""A detector or segmentor from a shipped config, around a given backbone."""

import warnings
from importlib import import_module
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from torch import Tensor, nn

from mmswin.bench.job import Job
from mmswin.runs.config import load_config


class WholeModel(nn.Module):
    """From a normalised batch to final predictions, with the same random heads in any process."""

    def __init__(self, backbone: nn.Module, job: Job) -> None:
        super().__init__()
        cfg = load_config(str(job.workload.config), {"model.backbone.init_cfg": None})
        init_default_scope(cfg.default_scope)
        widths = [job.plan.embed_dims << stage for stage in range(len(job.plan.depths))]
        if cfg.default_scope == "mmdet":
            cfg.model.neck.in_channels = widths
            # Random heads score nothing above the usual threshold, and no mask would be computed.
            cfg.model.test_cfg.rcnn.score_thr = 0.0
            warnings.filterwarnings("ignore", "To copy construct", module="mmdet")
            self.sample_type = import_module("mmdet.structures").DetDataSample
        else:
            cfg.model.decode_head.in_channels = widths
            self.sample_type = import_module("mmseg.structures").SegDataSample
        torch.manual_seed(2)
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        self.model.backbone = backbone

    def forward(self, images: Tensor) -> list[Any]:
        size = tuple(images.shape[2:])
        facts = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
        samples = [self.sample_type(metainfo={**facts, "scale_factor": (1.0, 1.0)}) for _ in images]
        return self.model.predict(images, samples)
