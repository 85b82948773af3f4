"""A comparison's figures, and what a reader must know about them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError

_HEADLINE_METRICS = ("bbox_mAP", "segm_mAP", "mAP", "PQ", "mIoU", "mDice", "mFscore")


@dataclass
class Row:
    """One backbone. A figure is None until it has been measured."""

    backbone: str
    weights: str | None = None  # None is from scratch
    parameters: int | None = None
    backbone_parameters: int | None = None
    flops: int | None = None
    backbone_flops: int | None = None
    latency_seconds: float | None = None
    latency_spread: float | None = None  # the repeats' range over their median
    peak_bytes: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class Report:
    config: str
    width: int
    height: int
    rows: list[Row]
    data: str | None = None
    seed: int | None = None  # None without training
    machine: dict[str, Any] | None = None  # None without timing

    def headline_metrics(self) -> list[str]:
        names = list(dict.fromkeys(name for row in self.rows for name in row.metrics))
        return [name for name in names if short_name(name) in _HEADLINE_METRICS] or names[:1]

    def warnings(self) -> list[str]:
        """What makes the rows' accuracy incomparable."""
        rows, found = [row for row in self.rows if row.parameters or not row.error], []
        scratch = [row.backbone for row in rows if not row.weights]
        more_data = [row.backbone for row in rows if "22k" in (row.weights or "").lower()]
        if 0 < len(scratch) < len(rows):
            found.append(
                f"Not like for like in accuracy: all but {', '.join(scratch)} are pretrained. "
                "--scratch leaves out the weights."
            )
        if 0 < len(more_data) < len(rows) - len(scratch):
            found.append(
                f"Not like for like in accuracy: only {', '.join(more_data)} had ImageNet-22K."
            )
        return found


def short_name(metric: str) -> str:
    return metric.rpartition("/")[2]


def write_whole(file: Path, content: str | bytes) -> None:
    """So that an interruption never leaves half a file."""
    draft = file.with_name(f".{file.name}")
    try:
        draft.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )
        draft.replace(file)
    except OSError as error:
        raise ArgumentError(f"Cannot write {file}: {error.strerror}.") from error
