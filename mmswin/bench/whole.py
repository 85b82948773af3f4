"""A detector or segmentor from a shipped config, around a given backbone."""

import warnings
from importlib import import_module
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from torch import Tensor, nn

from mmswin.bench.job import Job
from mmswin.runs.config import load_config


class WholeModel(nn.Module):
    """From a normalised batch to final predictions, with the same random heads in any process.

    A call gives what contenders must agree on: the detections' scores, the logits, or the loss.
    """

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
            cfg.model.auxiliary_head.in_channels = widths[cfg.model.auxiliary_head.in_index]
            self.sample_type = import_module("mmseg.structures").SegDataSample
        torch.manual_seed(2)
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        self.model.backbone = backbone

    def forward(self, images: Tensor) -> list[Tensor]:
        samples = self._samples(images)
        if self.training:
            torch.manual_seed(4)  # for dropout
            return [self.model.parse_losses(self.model.loss(images, samples))[0]]
        found = self.model.predict(images, samples)
        if "pred_instances" in found[0]:
            return [torch.cat([sample.pred_instances.scores for sample in found])]
        logits = [sample.seg_logits.data for sample in found]
        return [logits[0][None] if len(logits) == 1 else torch.stack(logits)]

    def _samples(self, images: Tensor) -> list[Any]:
        size = tuple(images.shape[2:])
        facts = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
        samples = [self.sample_type(metainfo={**facts, "scale_factor": (1.0, 1.0)}) for _ in images]
        for sample, image in zip(samples, images, strict=True) if self.training else ():
            labels = (image[:1].abs() * 1000).long() % self.model.num_classes
            sample.gt_sem_seg = PixelData(data=labels)
        return samples


def around(backbone: nn.Module, job: Job) -> nn.Module:
    """The workload's model: this backbone, or a whole model around it."""
    return WholeModel(backbone, job) if job.workload.config else backbone
