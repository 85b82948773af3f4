"""The confusion matrix and the curves, as pictures."""

import io
import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.curves import THRESHOLDS, Curve, ratio
from mmswin.inference.fonts import with_font

_MOST_ROWS, _MOST_CURVES, _COLUMNS = 24, 20, 5
_LONGEST_NAME = 24
_BLUE, _RED = "#2563eb", "#dc2626"


def confusion_png(assessment: Assessment) -> bytes | None:
    """Of many classes, those that are confused most."""
    in_mistakes = Counter[int]()
    for (label, prediction), count in assessment.confusion.items():
        in_mistakes.update(dict.fromkeys((label, prediction), count * (label != prediction)))
    if not (labels := sorted(sorted(in_mistakes, key=lambda n: (-in_mistakes[n], n))[:_MOST_ROWS])):
        return None
    counts = np.array([[assessment.confusion[row, each] for each in labels] for row in labels])
    # A false detection has no class of its own, so it is a share of the class that it was given.
    labelled = np.append(assessment.table["labelled"], 0)[labels]
    predicted = np.append(assessment.table["predicted"], 0)[labels]
    is_nothing = np.equal(labels, len(assessment.classes))[:, None]
    shares = np.nan_to_num(ratio(counts, np.where(is_nothing, predicted, labelled[:, None])))

    side = 2.8 + 0.36 * len(labels)
    figure = Figure((max(side, 4.8), side), layout="constrained")
    panel = figure.subplots()
    is_right = np.eye(len(labels), dtype=bool)
    for colours, hidden in (("Blues", ~is_right), ("Reds", is_right)):
        # The root makes a mistake of a few percent visible.
        panel.imshow(
            np.ma.array(shares**0.5, mask=hidden | (counts == 0)), colours, vmin=0, vmax=1.2
        )
    by_share = assessment.unit == "pixel"
    for row, column in np.argwhere(shares >= 0.005 if by_share else counts):
        share, count = shares[row, column], counts[row, column]
        text = str(count) if count < 10_000 else f"{count / 1000:.0f}k"
        text = f"{100 * share:.0f}" if by_share else text
        colour = "white" if share > 0.45 else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, size=9)
    places = range(len(labels))
    panel.set_xticks(places, [""] * len(labels), rotation=45, ha="right", rotation_mode="anchor")
    panel.set_yticks(places)
    for axis in (panel.xaxis, panel.yaxis):
        names = [_drawable(assessment.name(label)) for label in labels]
        ticks = axis.set_ticklabels([text for text, _ in names])
        for tick, (_, font) in zip(ticks, names, strict=True):
            _keep_plain(tick, font)
    title = f"{assessment.unit.capitalize()}s" + ", in percent of each row" * by_share
    if len(labels) < len(in_mistakes):
        title += f": the {len(labels)} most confused of {len(in_mistakes):,} classes"
    panel.set_title(title, size=11)
    panel.set(xlabel="Prediction", ylabel="Label")
    return _as_png(figure)


def curves_png(assessment: Assessment) -> bytes | None:
    """A panel for each class, or for the weakest of many."""
    if not assessment.curves:
        return None
    labels, overall = sorted(assessment.weakest_first()[:_MOST_CURVES]), assessment.overall
    curves = [(assessment.name(label), assessment.curves[label]) for label in labels]
    if overall and len(assessment.curves) > 1:
        curves.insert(0, ("All classes", overall))
    count = len(curves) + bool(overall)
    rows = math.ceil(count / _COLUMNS)
    columns = math.ceil(count / rows)
    side = 2.2 if columns > 3 else 3.0
    figure = Figure((side * columns, (side + 0.15) * rows + 0.3), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in panels:
        panel.set(xlim=(0, 1.02), ylim=(0, 1.04), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    if overall:
        _against_threshold(panels.pop(0), overall)
    for panel, (name, curve) in zip(panels, curves, strict=True):
        _precision_against_recall(panel, name, curve)
    if len(labels) < len(assessment.curves):
        figure.suptitle(f"The {len(labels)} weakest of {len(assessment.curves):,} classes", size=11)
    return _as_png(figure)


def _precision_against_recall(panel: Any, name: str, curve: Curve) -> None:
    steps = curve.turning_points()
    if len(
        steps
    ):  # in steps, since a line between two points would promise what no threshold gives
        recall, precision = np.append(curve.recall[steps], 0), curve.precision[[*steps, steps[-1]]]
        panel.step(recall, precision, _BLUE, where="post", linewidth=1.5)
        panel.fill_between(recall, precision, step="post", color=_BLUE, alpha=0.08)
    story = "never found"
    if (best := curve.best) is not None:
        panel.plot(curve.recall[best], curve.precision[best], "o", color=_RED, clip_on=False)
        story = f"F1 {curve.f1[best]:.0%} at {THRESHOLDS[best]:g}"
    text, font = _drawable(name)
    _keep_plain(panel.set_title(f"{text}\n{story}"), font)
    panel.set_xlabel("recall", size=8, labelpad=1)
    panel.set_ylabel("precision", size=8, labelpad=1)


def _against_threshold(panel: Any, curve: Curve) -> None:
    lines = {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}
    for (name, values), colour in zip(lines.items(), (_BLUE, "#059669", _RED), strict=True):
        panel.plot(THRESHOLDS, values, colour, label=name, linewidth=1.5)
    if (best := curve.best) is not None:
        panel.axvline(THRESHOLDS[best], color="black", linestyle=":", linewidth=1)
    panel.legend(fontsize=8, frameon=False)
    panel.set_title("Choosing one\nthreshold", size=10)
    panel.set_xlabel("threshold", size=8, labelpad=1)


def _drawable(name: str) -> tuple[str, str]:
    return with_font(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")


def _keep_plain(text: Text, font: str) -> None:
    text.set(fontproperties=FontProperties(fname=font, size=10), parse_math=False, usetex=False)


def _as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
