"""The report that an earlier command left in a work folder, and what a new one keeps of it."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mmswin.compare.report import Report, Row
from mmswin.errors import ArgumentError

_SUFFIXES = ("json", "md", "csv", "png")
_TIMED = ("latency_seconds", "latency_spread", "peak_bytes")
_TIMED_WITH = ("processor", "device", "threads", "repeats")


def read_report(folder: Path, stem: str) -> Report | None:
    """Refuses files of a report's names that are something else, as saving would replace them."""
    files = [folder / f"{stem}.{suffix}" for suffix in _SUFFIXES]
    if not (present := [file for file in files if file.is_file()]):
        return None
    try:
        saved = json.loads(files[0].read_bytes())
        del saved["warnings"]
        return Report(**saved | {"rows": [Row(**row) for row in saved["rows"]]})
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ArgumentError(
            f"{present[0]} would be replaced, and is no part of an earlier comparison. Move it, or "
            "choose another --work-dir."
        ) from error


def keep_earlier(
    report: Report, earlier: Report, finished: Callable[[str], dict[str, float] | None]
) -> None:
    """Add the other backbones that were trained here, and any timings that still apply."""
    is_same_size = (report.width, report.height) == (earlier.width, earlier.height)
    then, now = earlier.machine or {}, report.machine or earlier.machine or {}
    is_same_timing = is_same_size and all(then.get(key) == now.get(key) for key in _TIMED_WITH)
    rows, kept = {row.backbone: row for row in report.rows}, []
    for old in earlier.rows:
        row = rows.get(old.backbone)
        if row is None:
            if not (metrics := finished(old.backbone)):
                continue
            row = replace(old, metrics=metrics, error=None)
            vars(row).update(dict.fromkeys(_TIMED))
            if not is_same_size:
                row.flops = row.backbone_flops = None
            kept.append(row)
        is_same_model = (row.parameters, row.flops) == (old.parameters, old.flops)
        if is_same_timing and is_same_model and old.latency_seconds and not row.latency_seconds:
            vars(row).update({name: getattr(old, name) for name in _TIMED})
            report.machine = now
    report.rows[:0] = kept
