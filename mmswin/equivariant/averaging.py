"""Making any model equivariant, by merging its answers for the eight turns of an image.

An image and its turned copy have the same eight views. So whatever resizing, padding and the model
do to each, the answers turn with the image, as long as merging favours no view.
"""

import zlib
from collections.abc import Sequence
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseTTAModel
from mmengine.structures import PixelData
from torch import Tensor

from mmswin.equivariant.groups import Element
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.turns import TURNS
from mmswin.errors import ConfigError


class Turned(NamedTuple):
    """One turn of an image, as the test pipeline gives it."""

    turn: Element
    inputs: Tensor
    sample: Any


def as_batch(*views: Turned) -> dict[str, list[Any]]:
    return {"inputs": [v.inputs for v in views], "data_samples": [v.sample for v in views]}


def views_by_image(data: dict[str, Any]) -> list[list[Turned]]:
    """Each image's views, in an order that only their pixels decide.

    Sums then round alike, and equal scores rank alike, for an image and its turned copy.
    """
    inputs, samples = (zip(*data[key], strict=True) for key in ("inputs", "data_samples"))
    return [
        sorted(map(Turned, TURNS, *image), key=_checksum)
        for image in zip(inputs, samples, strict=True)
    ]


def upright_sample(views: Sequence[Turned]) -> Any:
    """The one that has the labels and the image's own size."""
    return next(view.sample for view in views if view.turn == TURNS[0])


def _checksum(view: Turned) -> int:
    return zlib.crc32(view.inputs.contiguous().numpy(force=True).data)


def _shape(view: Turned) -> torch.Size:
    return view.inputs.shape


class TurnedClassifier(BaseTTAModel):
    """The mean of the eight views' scores."""

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        images = views_by_image(data)
        # Views share batches: one small image alone would spend its time reading the weights.
        size = max(len(images), len(TURNS))
        scored: dict[int, Any] = {}
        for _, alike in groupby(sorted(chain(*images), key=_shape), key=_shape):
            while batch := list(islice(alike, size)):
                samples = self.module.test_step(as_batch(*batch))
                scored.update(zip(map(id, batch), samples, strict=True))
        return self.merge_preds(
            [[view._replace(sample=scored[id(view)]) for view in views] for views in images]
        )

    def merge_preds(self, data_samples_list: Any) -> list[Any]:
        return [self._merged(views) for views in data_samples_list]

    def _merged(self, views: Sequence[Turned]) -> Any:
        result = upright_sample(views)
        _require_output(self.module, result, "pred_score")
        result.pop("pred_label", None)  # it is of one view
        result.pred_score = torch.stack([v.sample.pred_score for v in views]).float().mean(dim=0)
        return result


class TurnedSegmentor(BaseTTAModel):
    """The mean of the eight views' probabilities."""

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        return [self._predict(views) for views in views_by_image(data)]

    def merge_preds(self, data_samples_list: Any) -> list[Any]:
        raise NotImplementedError("Views are added up one at a time. Call test_step.")

    def _predict(self, views: Sequence[Turned]) -> Any:
        first, *others = views
        mean = self._probabilities(first).contiguous()
        for view in others:
            mean += self._probabilities(view)
        mean /= len(views)
        if len(mean) == 1:
            logits, labels = mean, (mean > self.module.decode_head.threshold).to(mean)
        else:
            labels = mean.max(dim=0, keepdim=True).indices  # many times faster than argmax
            logits = mean.clamp_(min=torch.finfo(mean.dtype).tiny).log_()
        result = upright_sample(views)
        result.seg_logits, result.pred_sem_seg = PixelData(data=logits), PixelData(data=labels)
        return result

    def _probabilities(self, view: Turned) -> Tensor:
        (sample,) = self.module.test_step(as_batch(view))
        _require_output(self.module, sample, "seg_logits")
        logits = sample.seg_logits.data.float()
        # mmseg has taken a single logit's sigmoid already.
        return turn_image(view.turn.inverse(), logits if len(logits) == 1 else logits.softmax(0))


def _require_output(model: Any, sample: Any, name: str) -> None:
    if name not in sample:
        raise ConfigError(
            f"--tta turns averages a model's {name}, and {type(model).__name__} gives none. "
            "Leave out --tta."
        )
