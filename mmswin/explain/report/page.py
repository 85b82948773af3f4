"""A report as one page, which holds its own pictures and fetches nothing."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
from PIL import Image

from mmswin.explain.report.assessment import Assessment
from mmswin.runs.hooks.curves import short_name
from mmswin.wording import counted, listed, shown

_HEADINGS = {
    "ap": "AP",
    "ap50": "AP50",
    "mask_ap": "Mask AP",
    "iou": "IoU",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "best_threshold": "Best threshold",
    "best_f1": "F1 there",
}
_FEW = 10  # objects or images, below which a class's figures say little


class Subject(NamedTuple):
    model: str
    data: str | None
    task: str
    metrics: Mapping[str, float]  # the toolbox's


class Example(NamedTuple):
    file: str
    picture: Image.Image
    caption: str


def as_html(
    subject: Subject,
    assessment: Assessment,
    figures: Mapping[str, bytes],
    worst: Sequence[tuple[Example, bytes]],
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"shown": shown, "base64": lambda data: base64.b64encode(data).decode()}
    table, first = assessment.table, assessment.ranked_by
    columns = list(dict.fromkeys([first, *(name for name in _HEADINGS if name in table)]))
    commonest = {each[0]: each[1:] for each in reversed(assessment.mistakes())}
    rows = [
        {
            "name": name,
            "labelled": int(table["labelled"][label]),
            "cells": [_cell(column, table[column][label]) for column in columns],
            "mistake": _mistake(assessment, label, *commonest[label]) if label in commonest else "",
        }
        for label, name in enumerate(assessment.classes)
        if table["labelled"][label] or table["predicted"][label]
    ]
    means = assessment.means()
    return templates.get_template("page.html").render(
        subject=subject,
        # COCO gives -1 for a size of which there is no object.
        metrics={short_name(name): value for name, value in subject.metrics.items() if value >= 0},
        images=counted(len(assessment.images), "image"),
        unit=assessment.unit,
        threshold=assessment.threshold,
        remarks=remarks(assessment),
        headings=[_HEADINGS[column] for column in columns],
        rows=rows,
        means=[_cell(column, means.get(column, math.nan)) for column in columns],
        figures=figures,
        worst=worst,
    )


def remarks(assessment: Assessment) -> list[str]:
    """What a reader should know first."""
    table, found, ranked = assessment.table, [], assessment.weakest_first()
    if (curve := assessment.overall) and (best := curve.best) is not None:
        found.append(
            f"The best threshold is {assessment.threshold:g}. Above it, the model finds "
            f"{curve.recall[best]:.0%} of the objects, and {curve.precision[best]:.0%} of its "
            "detections are right."
        )
    if never := [assessment.name(label) for label in ranked if not table["right"][label]]:
        found.append(f"It never gets these right: {listed(never, 8)}.")
    scores = table[assessment.ranked_by]
    if ranked and scores[ranked[0]] < scores[ranked[-1]]:
        weakest, strongest = (
            f"{shown(assessment.name(label))} ({scores[label]:.1%})"
            for label in (ranked[0], ranked[-1])
        )
        by = _HEADINGS[assessment.ranked_by]
        found.append(f"By {by}, the weakest class is {weakest}, and the strongest {strongest}.")
    between = [each for each in assessment.mistakes() if max(each[:2]) < len(assessment.classes)]
    for label, prediction, count in between[:1]:
        found.append(
            f"The commonest confusion: {shown(assessment.name(label))} is taken for "
            f"{shown(assessment.name(prediction))} in {count:,} of its "
            f"{counted(int(table['labelled'][label]), assessment.unit)}."
        )
    if few := [assessment.name(label) for label in ranked if table["labelled"][label] < _FEW]:
        found.append(
            f"With under {_FEW} {assessment.unit}s, these scores are rough: {listed(few)}."
        )
    if absent := [n for n, k in zip(assessment.classes, table["labelled"], strict=True) if not k]:
        found.append(f"The data has no label of {listed(absent)}.")
    return [*found, *assessment.notes]


def _mistake(assessment: Assessment, label: int, prediction: int, count: int) -> str:
    share = count / assessment.table["labelled"][label]
    name = shown(assessment.name(prediction)) if prediction < len(assessment.classes) else "missed"
    return f"{name} ({share:.0%})" if share >= 0.005 else ""


def _cell(column: str, value: float) -> tuple[str, float]:
    """The text, and a number to sort by."""
    if math.isnan(value):
        return "", -1
    return (f"{value:.3f}" if column == "best_threshold" else f"{100 * value:.1f}"), float(value)
