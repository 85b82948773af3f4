"""A report's figures, in one form for every task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmswin.explain.report.curves import THRESHOLDS, Curve, ScoreCounts, ratio

NOTHING = "(nothing)"  # a detector's extra class, for what it missed or made up
Confusion = Counter[tuple[int, int]]  # by label and prediction


@dataclass
class Assessment:
    """Shares run from 0 to 1, and NaN stands for a figure that the data leaves undefined."""

    classes: Sequence[str]
    unit: str  # what is counted: "object", "pixel" or "image"
    confusion: Confusion
    images: dict[int, dict[str, object]]  # by their place in the data set, worst first
    notes: list[str] = field(default_factory=list)
    table: dict[str, np.ndarray] = field(default_factory=dict)  # a value for each class
    curves: dict[int, Curve] = field(default_factory=dict)  # of the classes that have labels
    overall: Curve | None = None  # a detector's, whose one threshold serves all classes
    ranked_by: str = "f1"  # the column that says how good a class is

    def __post_init__(self) -> None:
        counts = np.zeros((3, len(self.classes) + 1), np.int64)
        for (label, prediction), count in self.confusion.items():
            counts[0, label] += count
            counts[1, prediction] += count
            counts[2, label] += count * (label == prediction)
        labelled, predicted, right = counts[:, :-1]
        self.table = {
            "labelled": labelled,
            "predicted": predicted,
            "right": right,
            # A class that is never predicted must lower the mean, not drop out of it.
            "precision": ratio(right, np.maximum(predicted, labelled > 0)),
            "recall": ratio(right, labelled),
            "f1": ratio(2 * right, labelled + predicted),
        }

    def add_curves(self, scores: ScoreCounts, with_area: bool = True) -> None:
        labelled = self.table["labelled"]
        self.curves = {n: scores.curve(n, labelled[n]) for n in np.flatnonzero(labelled).tolist()}
        area, thresholds, f1 = np.full((3, len(self.classes)), np.nan)
        for label, curve in self.curves.items():
            area[label] = curve.average_precision
            if (best := curve.best) is not None:
                thresholds[label], f1[label] = THRESHOLDS[best], curve.f1[best]
        self.table |= {"ap": area} if with_area else {}
        self.table |= {"best_threshold": thresholds, "best_f1": f1}

    @property
    def threshold(self) -> float | None:
        best = self.overall.best if self.overall else None
        return None if best is None else float(THRESHOLDS[best])

    def name(self, label: int) -> str:
        return self.classes[label] if label < len(self.classes) else NOTHING

    def weakest_first(self) -> list[int]:
        """The classes that have labels."""
        present = np.flatnonzero(self.table["labelled"]).tolist()
        return sorted(present, key=self.table[self.ranked_by].__getitem__)

    def mistakes(self) -> list[tuple[int, int, int]]:
        """Each label, wrong prediction and count, the commonest first."""
        wrong = ((*pair, count) for pair, count in self.confusion.items() if pair[0] != pair[1])
        return sorted(wrong, key=lambda each: (-each[2], each))

    def means(self) -> dict[str, float]:
        """Over the classes for which a figure is defined, as the toolboxes take them."""
        shares = (k for k, v in self.table.items() if v.dtype.kind == "f" and "best" not in k)
        defined = {name: self.table[name][~np.isnan(self.table[name])] for name in shares}
        return {name: float(values.mean()) for name, values in defined.items() if len(values)}
