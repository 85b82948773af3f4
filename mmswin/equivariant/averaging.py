"""Making any model equivariant, by merging its answers for the eight turns of an image.

An image and its turned copy have the same eight views. So whatever resizing, padding and the model
do to each, the answers turn with the image, as long as merging favours no view. That also holds
for the views that any rule picks by their pixels, which is known as frame averaging.
"""

import zlib
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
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


class Image(NamedTuple):
    sample: Any  # the upright view's, which has the labels and the image's own size
    views: list[Turned]


class TurnedModel(BaseTTAModel):
    """Runs a model on all eight views, or on the ``canonical`` one alone."""

    def __init__(self, module: Any, data_preprocessor: Any = None, canonical: bool = False) -> None:
        super().__init__(module, data_preprocessor)
        self.canonical = canonical

    def merge_preds(self, data_samples_list: Any) -> list[Any]:
        raise NotImplementedError("Views are merged before they are predictions. Call test_step.")

    def images_in(self, data: dict[str, Any]) -> list[Image]:
        """Each one's views come in an order that only their pixels decide.

        Sums then round alike, and equal scores rank alike, for an image and its turned copy.
        """
        images = []
        by_image = (zip(*data[key], strict=True) for key in ("inputs", "data_samples"))
        for inputs, samples in zip(*by_image, strict=True):
            views = list(map(Turned, TURNS, inputs, samples))
            chosen = _canonical(views) if self.canonical else views
            images.append(Image(samples[0], sorted(chosen, key=_checksum)))
        return images


def _canonical(views: Sequence[Turned]) -> list[Turned]:
    """The view that is brightest toward the bottom, and then the right; several if they tie.

    Unlike a checksum, this rarely changes its choice for a little noise.
    """
    scores = []
    for view in views:
        pixels = view.inputs.contiguous().numpy(force=True)
        rows, columns = (pixels.mean(axis=(0, across), dtype=np.float64) for across in (2, 1))
        scores.append(2 * _tilt(rows) + _tilt(columns))
    # NaN compares as a tie.
    return [view for view, score in zip(views, scores, strict=True) if not score < np.max(scores)]


def _tilt(profile: np.ndarray) -> float:
    return float(np.mean(profile * np.linspace(-1, 1, len(profile))))


def _checksum(view: Turned) -> int:
    return zlib.crc32(view.inputs.contiguous().numpy(force=True).data)


def _shape(view: Turned) -> torch.Size:
    return view.inputs.shape


class TurnedClassifier(TurnedModel):
    """The mean of the views' scores."""

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        images = self.images_in(data)
        # Views share batches: one small image alone would spend its time reading the weights.
        views = [view for image in images for view in image.views]
        size, scores = max(len(images), len(TURNS)), {}
        for _, alike in groupby(sorted(views, key=_shape), key=_shape):
            while batch := list(islice(alike, size)):
                for view, found in zip(batch, self.module.test_step(as_batch(*batch)), strict=True):
                    _require_output(self.module, found, "pred_score")
                    scores[id(view)] = found.pred_score.float()
        for sample, views in images:
            sample.pop("pred_label", None)  # it is of one view
            sample.pred_score = torch.stack([scores[id(view)] for view in views]).mean(dim=0)
        return [image.sample for image in images]


class TurnedSegmentor(TurnedModel):
    """The mean of the views' probabilities."""

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        return [self._predict(*image) for image in self.images_in(data)]

    def _predict(self, result: Any, views: Sequence[Turned]) -> Any:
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
            f"This --tta needs a model's {name}, and {type(model).__name__} gives none. "
            "Leave out --tta."
        )
