"""What ``check-data`` says of a data set: as plain values, and those as text."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import Any

from rich.cells import cell_len

from mmswin.data.dataset import Dataset
from mmswin.data.findings import ERROR, SEVERITIES, WARNING, Findings
from mmswin.data.options import SPLITS, Task
from mmswin.wording import counted, shown

_UNITS = {Task.DETECTION: "objects", Task.SEGMENTATION: "pixels", Task.CLASSIFICATION: "images"}
_CLASS_ROWS = 200


def summarise(dataset: Dataset) -> dict[str, Any]:
    findings, samples = dataset.findings, dataset.samples
    splits = [name for name in SPLITS if any(sample.split == name for sample in samples)]
    amounts: dict[str, Counter[str]] = {name: Counter() for name in splits}
    images_with: Counter[str] = Counter()
    for sample in samples:
        found = sample.amounts()
        amounts[sample.split].update(found)
        images_with.update(found.keys())
    values = dataset.coding.values if dataset.coding else None
    headers = [sample.header for sample in samples]
    sizes = sorted((header[:2] for header in headers), key=lambda size: size[0] * size[1])
    kinds = Counter((h.format, h.bands, h.has_alpha, h.is_deep) for h in headers)
    return {
        "root": str(dataset.root),
        "layout": dataset.layout.value,
        "ok": not findings.count(ERROR),
        "images": {name: len(dataset.split(name)) for name in splits},
        "unit": _UNITS[dataset.task],
        "classes": [
            {
                "label": label,
                "name": name,
                **({"value": values[label]} if values else {}),
                "images": images_with[name],
                "counts": {split: amounts[split][name] for split in splits},
            }
            for label, name in enumerate(dataset.classes)
        ],
        "ignored_values": list(dataset.coding.ignored) if dataset.coding else [],
        "sizes": _extremes(sizes),
        "object_sides": _extremes(
            sorted(round(max(each.box[2:])) for sample in samples for each in sample.instances)
        ),
        "files": [
            {"format": format, "bands": bands, "alpha": alpha, "deep": deep, "count": count}
            for (format, bands, alpha, deep), count in kinds.most_common()
        ],
        "decisions": {
            topic: "; ".join(text for other, text in findings.decisions if other == topic)
            for topic, _ in findings.decisions
        },
        "problems": [
            {
                "severity": fault.severity,
                "kind": fault.name.lower(),
                "file": file,
                "detail": detail,
                "message": fault.summary,
            }
            for fault, file, detail in findings.problems
        ],
    }


def _extremes(ordered: Sequence[Any]) -> dict[str, Any] | None:
    if not ordered:
        return None
    middle = ordered[median_low(range(len(ordered)))]
    return {"smallest": ordered[0], "median": middle, "largest": ordered[-1]}


def describe(dataset: Dataset, examples: int) -> list[str]:
    """The report, with this many files named for each kind of problem."""
    summary, findings = summarise(dataset), dataset.findings
    facts = Findings(list(findings.decisions))
    if sizes := summary["sizes"]:
        facts.decide("Sizes", _spread(["{}x{}".format(*size) for size in sizes.values()]))
        facts.decide("Files", "; ".join(map(_file_kind, summary["files"])))
    if sides := summary["object_sides"]:
        facts.decide("Objects", f"{_spread(list(sides.values()))} on the longer side")
    lines = facts.describe_decisions()
    if summary["classes"] and summary["images"]:
        lines += ["", *_class_table(summary)]
    if problems := findings.describe_problems(*SEVERITIES, examples=examples):
        lines += ["", *problems]
    counts = (counted(findings.count(severity), severity) for severity in (ERROR, WARNING))
    return [*lines, "", f"{counted(len(dataset.samples), 'usable image')}, {', '.join(counts)}."]


def _spread(values: list[Any]) -> str:
    if values[0] == values[2]:
        return f"{values[0]} pixels"
    return "{0} to {2} pixels (median {1})".format(*values)


def _file_kind(kind: dict[str, Any]) -> str:
    bands = {1: "grey", 3: "colour"}.get(kind["bands"], f"{kind['bands']}-band")
    depth = "deep" if kind["deep"] else "8-bit"
    return f"{kind['count']:,} {depth} {bands} {kind['format']}" + " with alpha" * kind["alpha"]


def _class_table(summary: dict[str, Any]) -> list[str]:
    classes = summary["classes"]
    columns = {"Label": [str(each["label"]) for each in classes]}
    if "value" in classes[0]:
        columns["Value"] = [str(each["value"]) for each in classes]
    columns["Class"] = [shown(each["name"]) for each in classes]
    columns["Images"] = [f"{each['images']:,}" for each in classes]
    for split in summary["images"]:
        columns[f"{split} {summary['unit']}"] = [f"{each['counts'][split]:,}" for each in classes]
    padded = []
    for title, cells in columns.items():
        cells = [title, *cells[:_CLASS_ROWS]]
        width = max(map(cell_len, cells))
        gaps = [(cell, " " * (width - cell_len(cell))) for cell in cells]
        padded.append([cell + gap if title == "Class" else gap + cell for cell, gap in gaps])
    more = [f"and {len(classes) - _CLASS_ROWS:,} more (--json)"] * (len(classes) > _CLASS_ROWS)
    return ["  ".join(row) for row in zip(*padded, strict=True)] + more
