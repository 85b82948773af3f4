"""A segmentor's part of a report."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.explain.report import pictures
from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.curves import ratio
from mmswin.explain.report.tally import WORST, Info, Tally
from mmswin.inference.thumbnail import centres

_PART = 1 << 21  # scores at a time, so that a large image needs little more than its logits


class SegmentationTally(Tally):
    """``has_logits`` says whether a sample's ``seg_logits`` are what made its prediction."""

    images: dict[int, tuple[int, int]]  # the wrong pixels, and the labelled ones

    def __init__(
        self, classes: Sequence[str], colours: np.ndarray, ignored: int, has_logits: bool
    ) -> None:
        super().__init__(classes, colours)
        self._ignored, self._has_logits = ignored, has_logits
        self._maps: dict[int, np.ndarray] = {}  # small labels and predictions of the worst so far

    def add(self, index: int, info: Info, sample: Any) -> None:
        if "gt_sem_seg" not in sample:
            raise ArgumentError("--report needs labels, and the test data has none.")
        predicted = sample.pred_sem_seg.data.reshape(sample.pred_sem_seg.shape)
        truth = sample.gt_sem_seg.data.reshape(predicted.shape).to(predicted.device)
        count, wrong, labelled = len(self.classes), 0, 0
        step = max(_PART // (count * truth.shape[1]), 1)
        for rows in (slice(top, top + step) for top in range(0, len(truth), step)):
            counts = self._is_labelled(truth[rows])
            labels, predictions = truth[rows][counts].long(), predicted[rows][counts].long()
            pairs = torch.bincount(labels * count + predictions).cpu().numpy()
            for pair in np.flatnonzero(pairs).tolist():
                self.confusion[divmod(pair, count)] += int(pairs[pair])
            wrong, labelled = wrong + int((labels != predictions).sum()), labelled + len(labels)
            if self._has_logits:
                scores = sample.seg_logits.data[:, rows][:, counts].float()
                self.scores.add_pixels(self._probabilities(scores), labels)
        self.images[index] = wrong, labelled
        height, width = pictures.size_for(truth.shape)
        places = np.ix_(centres(height, truth.shape[0]), centres(width, truth.shape[1]))
        small = truth[places].where(self._is_labelled(truth[places]), count), predicted[places]
        self._keep_worst({index: np.stack([each.int().cpu().numpy() for each in small])})

    def merge(self, other: Any) -> None:
        super().merge(other)
        self._keep_worst(other._maps)

    def assess(self) -> Assessment:
        images: dict[int, dict[str, object]] = {
            index: {"wrong_share": self._share(index), "labelled_pixels": self.images[index][1]}
            for index in sorted(self.images, key=self._rank)
        }
        assessment = Assessment(self.classes, "pixel", self.confusion, images, ranked_by="iou")
        table = assessment.table
        union = table["labelled"] + table["predicted"] - table["right"]
        table["iou"] = ratio(table["right"], union)
        if self._has_logits:
            assessment.add_curves(self.scores)
        else:
            assessment.notes.append(
                "There are no curves, since mmseg keeps no scores of merged views."
            )
        return assessment

    def draw(self, index: int, read: Callable[[], np.ndarray]) -> tuple[Image.Image, str] | None:
        if not self._share(index):
            return None
        pixels, (truth, predicted) = read(), self._maps[index]
        names, colours = (*self.classes, "(ignored)"), np.vstack([self.colours, [[255] * 3]])
        panels = {
            title: pictures.canvas(pixels, names, colours.astype(np.uint8)).regions(labels)
            for title, labels in (("Labels", truth), ("Prediction", predicted))
        }
        is_wrong = (truth != predicted) & (truth < len(self.classes))
        panels["Wrong pixels, in red"] = pictures.marked(pixels, is_wrong)
        return pictures.side_by_side(panels), f"{self._share(index):.1%} of its pixels are wrong."

    def _probabilities(self, scores: Tensor) -> Tensor:
        if len(scores) == 1:  # mmseg has taken its sigmoid
            return torch.cat([1 - scores, scores])
        return scores.softmax(0)

    def _is_labelled(self, labels: Tensor) -> Tensor:
        return (labels != self._ignored) & (labels >= 0) & (labels < len(self.classes))

    def _share(self, index: int) -> float:
        wrong, labelled = self.images[index]
        return wrong / max(labelled, 1)

    def _rank(self, index: int) -> tuple[float, int]:
        return -self._share(index), index

    def _keep_worst(self, more: dict[int, np.ndarray]) -> None:
        maps = self._maps | more
        self._maps = {index: maps[index] for index in sorted(maps, key=self._rank)[:WORST]}
