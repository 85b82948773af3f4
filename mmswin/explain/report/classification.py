"""A classifier's part of a report."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmswin.errors import ArgumentError
from mmswin.explain.report import pictures
from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.tally import Info, Tally

_SHOWN = 3  # of the best classes
_SIDE = 224


class _Outcome(NamedTuple):
    label: int
    score: float  # that the model gave the label
    best: list[tuple[int, float]]

    @property
    def is_right(self) -> bool:
        return self.best[0][0] == self.label


class ClassificationTally(Tally):
    images: dict[int, _Outcome]

    def add(self, index: int, info: Info, sample: Any) -> None:
        if len(sample.get("gt_label", ())) != 1:
            raise ArgumentError("--report needs one label for each image.")
        label, scores = int(sample.gt_label), sample.pred_score.float().numpy(force=True)
        labels = np.arange(len(scores))
        best = np.argsort(-scores, kind="stable")[:_SHOWN].tolist()
        self.confusion[label, best[0]] += 1
        self.scores.add(labels, scores, labels == label)
        ranked = [(each, float(scores[each])) for each in best]
        self.images[index] = _Outcome(label, float(scores[label]), ranked)

    def assess(self) -> Assessment:
        ranked = sorted(self.images.items(), key=lambda e: (e[1].is_right, e[1].score, e[0]))
        images: dict[int, dict[str, object]] = {
            index: {
                "label": self.classes[each.label],
                "label_score": each.score,
                "prediction": self.classes[each.best[0][0]],
                "prediction_score": each.best[0][1],
            }
            for index, each in ranked
        }
        assessment = Assessment(self.classes, "image", self.confusion, images)
        assessment.add_curves(self.scores)
        return assessment

    def draw(self, index: int, read: Callable[[], np.ndarray]) -> tuple[Image.Image, str] | None:
        if (outcome := self.images[index]).is_right:
            return None
        pixels, name = read(), self.classes[outcome.label]
        canvas = pictures.canvas(pixels, self.classes, self.colours, _SIDE)
        picture = pictures.side_by_side({f"Label: {name}": canvas.classes(outcome.best)})
        taken_for = self.classes[outcome.best[0][0]]
        return picture, f"{name} scored {outcome.score:.1%}, and was taken for {taken_for}."
