"""A classifier's part of a report."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmswin.errors import ArgumentError
from mmswin.explain.report import pictures
from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.tally import Info, Tally

_SIDE = 300


class _Outcome(NamedTuple):
    label: int
    label_score: float
    prediction: int
    prediction_score: float

    @property
    def is_right(self) -> bool:
        return self.prediction == self.label


class ClassificationTally(Tally):
    images: dict[int, _Outcome]

    def add(self, index: int, info: Info, sample: Any) -> None:
        if len(sample.get("gt_label", ())) != 1:
            raise ArgumentError("--report needs one label for each image.")
        label, scores = int(sample.gt_label), sample.pred_score.float().numpy(force=True)
        labels, best = np.arange(len(scores)), int(scores.argmax())
        self.confusion[label, best] += 1
        self.scores.add(labels, scores, labels == label)
        self.images[index] = _Outcome(label, float(scores[label]), best, float(scores[best]))

    def assess(self) -> Assessment:
        ranked = sorted(self.images.items(), key=lambda e: (e[1].is_right, e[1].label_score, e[0]))
        images = {
            index: each._asdict()
            | {"label": self.classes[each.label], "prediction": self.classes[each.prediction]}
            for index, each in ranked
        }
        assessment = Assessment(self.classes, "image", self.confusion, images)
        assessment.add_curves(self.scores)
        return assessment

    def draw(self, index: int, read: Callable[[], np.ndarray]) -> tuple[Image.Image, str] | None:
        if (outcome := self.images[index]).is_right:
            return None
        label = f"{self.classes[outcome.label]} ({outcome.label_score:.1%})"
        prediction = f"{self.classes[outcome.prediction]} ({outcome.prediction_score:.1%})"
        picture = Image.fromarray(pictures.small(read(), _SIDE))
        for title in (f"Prediction: {prediction}", f"Label: {label}"):
            picture = pictures.side_by_side({title: picture})
        return picture, f"{label} was taken for {prediction}."
