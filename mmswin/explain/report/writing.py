"""A report's files. They replace only an earlier report's."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mmswin
from mmswin.errors import ArgumentError
from mmswin.explain.report import figures
from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.curves import THRESHOLDS
from mmswin.explain.report.page import Example, Subject, as_html, remarks
from mmswin.explain.report.tally import WORST
from mmswin.files import make_folder, write_file
from mmswin.wording import csv_text, shown

_RECORD, _PAGE, _MARK = "report.json", "index.html", "mmswin_version"
_PICTURES = tuple(f"worst-{place + 1:02}.png" for place in range(WORST))
# The record comes first, since it shows that the others are a report's.
_FILES = (
    *(_RECORD, "classes.csv", "confusion.csv", "curves.csv", "images.csv"),
    *("confusion.png", "curves.png", *_PICTURES, _PAGE),
)


def require_free(folder: Path, data: Path | None) -> None:
    place, root = folder.resolve(), data and data.resolve()
    if root and place.is_relative_to(root) and "work_dirs" not in place.relative_to(root).parts:
        raise ArgumentError(
            f"--report names a place among the data, {shown(folder)}, where its pictures would be "
            "taken for images. Choose one outside it."
        )
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not _is_record(folder / _RECORD):
        raise ArgumentError(
            f"{shown(folder / taken[0])} would be replaced, and is no part of an earlier report. "
            "Move it, or choose another --report DIR."
        )
    make_folder(folder, "--report DIR")


def write_report(
    folder: Path,
    subject: Subject,
    assessment: Assessment,
    names: Mapping[int, str],
    worst: Sequence[Example],
) -> Path:
    """``names`` are the images' files. Returns the page's path."""
    drawn = {
        "confusion.png": figures.confusion_png(assessment),
        "curves.png": figures.curves_png(assessment),
    }
    charts = {name: picture for name, picture in drawn.items() if picture}
    # Photos take a tenth of the room as JPEG, which matters in a page that is sent on.
    in_page = [(each, _encoded(each, "JPEG", quality=88, subsampling=0)) for each in worst]
    classes = [
        {"class": name, **{key: _plain(values[label]) for key, values in assessment.table.items()}}
        for label, name in enumerate(assessment.classes)
    ]
    record = {
        _MARK: mmswin.__version__,
        **subject._asdict(),
        "metrics": {name: _plain(value) for name, value in subject.metrics.items()},
        "images": len(names),
        "unit": assessment.unit,
        "threshold": assessment.threshold,
        "remarks": remarks(assessment),
        "means": assessment.means(),
        "classes": classes,
        "worst": [
            {"file": example.file, "picture": name, "caption": example.caption}
            for example, name in zip(worst, _PICTURES, strict=False)
        ],
    }
    contents: dict[str, str | bytes | None] = {
        _RECORD: json.dumps(record, indent=1, default=str) + "\n",
        "classes.csv": _table(classes),
        "confusion.csv": _table(
            {"label": assessment.name(label), "prediction": assessment.name(other), "count": count}
            for (label, other), count in sorted(assessment.confusion.items())
        ),
        "curves.csv": _table(_points(assessment)),
        "images.csv": _table({"file": names[n], **own} for n, own in assessment.images.items()),
        **charts,
        **{name: _encoded(each, "PNG") for name, each in zip(_PICTURES, worst, strict=False)},
        _PAGE: as_html(subject, assessment, charts, in_page),
    }
    for name in _FILES:
        if content := contents.get(name):
            write_file(folder / name, content)
        else:
            (folder / name).unlink(missing_ok=True)  # an earlier report's
    return folder / _PAGE


def _is_record(file: Path) -> bool:
    try:
        return _MARK in json.loads(file.read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _points(assessment: Assessment) -> Iterator[dict[str, Any]]:
    for label, curve in assessment.curves.items():
        precision, recall = curve.precision.round(5), curve.recall.round(5)
        for step in curve.turning_points():
            yield {
                "class": assessment.name(label),
                "threshold": THRESHOLDS[step],
                "precision": precision[step],
                "recall": recall[step],
            }


def _table(records: Iterable[Mapping[str, Any]]) -> str | None:
    rest = iter(records)
    if (first := next(rest, None)) is None:
        return None
    return csv_text([first, first.values()]) + csv_text(record.values() for record in rest)


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    return None if math.isnan(value) else getattr(value, "item", lambda: value)()


def _encoded(example: Example, form: str, **settings: int) -> bytes:
    file = io.BytesIO()
    example.picture.save(file, form, **settings)
    return file.getvalue()
