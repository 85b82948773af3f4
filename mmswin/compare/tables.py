"""A report as text: for a terminal, and in Markdown, CSV and JSON."""

import json
import re
from dataclasses import asdict, fields

from mmswin.bench.tables import format_seconds
from mmswin.compare.report import Report, Row
from mmswin.runs.hooks.curves import short_name
from mmswin.wording import counted, csv_text, shown


def as_text(report: Report) -> str:
    table = _cells(report)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < 2 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()
        for cells in table
    ]
    return "\n".join([*lines, "", *_remarks(report)])


def as_markdown(report: Report) -> str:
    heading, *rows = ([_escaped(cell) for cell in cells] for cells in _cells(report))
    rule = ["---", "---", *["--:"] * (len(heading) - 2)]
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows)]
    remarks = [f"- {_escaped(remark)}" for remark in _remarks(report)]
    return "\n".join([f"# {_escaped(shown(report.config))}", "", *lines, "", *remarks, ""])


def as_csv(report: Report) -> str:
    apart = ("metrics", "notes", "error", "runs")
    figures = [each.name for each in fields(Row) if each.name not in apart]
    metrics = list(dict.fromkeys(name for row in report.rows for name in row.metrics))
    spread = [name for name in metrics if any(len(row.scores(name)) > 1 for row in report.rows)]
    headings = [*metrics, *(f"{name}_std" for name in spread), "notes", "error", "seeds"]
    table: list[list[object]] = [[*figures, "width", "height", *headings]]
    for row in report.rows:
        notes = " ".join([*report.warnings(), *row.notes])
        own = [getattr(row, name) for name in figures]
        scores = [row.metrics.get(name) for name in metrics] + [*map(row.deviation, spread)]
        table.append([*own, report.width, report.height, *scores, notes, row.error, _seeds(row)])
    return csv_text(table)


def as_json(report: Report) -> str:
    return json.dumps(asdict(report) | {"warnings": report.warnings()}, indent=2) + "\n"


def _cells(report: Report) -> list[list[str]]:
    """The heading and each row, without the columns that have no figure."""
    rows = report.rows
    columns = {
        "Backbone": [row.backbone for row in rows],
        "Weights": [_weights(row) for row in rows],
        "Params, M": [_with_part(row.parameters, row.backbone_parameters, 1e6) for row in rows],
        "FLOPs, G": [_with_part(row.flops, row.backbone_flops, 1e9) for row in rows],
        "Latency": [format_seconds(r.latency_seconds) if r.latency_seconds else "" for r in rows],
        "Peak MiB": ["" if r.peak_bytes is None else f"{r.peak_bytes / 2**20:,.0f}" for r in rows],
    }
    for name in report.headline_metrics():
        label = short_name(name) if short_name(name) not in columns else name
        columns[shown(label)] = [_score(row, name) for row in rows]
    filled = [[heading, *cells] for heading, cells in columns.items() if any(cells)]
    return [list(cells) for cells in zip(*filled, strict=True)]


def _score(row: Row, metric: str) -> str:
    if metric not in row.metrics:
        return ""
    deviation = row.deviation(metric)
    return f"{row.metrics[metric]:.4g}" + ("" if deviation is None else f" ± {deviation:.2g}")


def _seeds(row: Row) -> str:
    return ", ".join(str(run.seed) for run in row.runs)


def _weights(row: Row) -> str:
    if row.error and not row.parameters:
        return "failed"
    return "pretrained" if row.weights else "none"


def _with_part(whole: int | None, part: int | None, unit: float) -> str:
    if whole is None or part is None:
        return ""
    digits = 2 if whole < 10 * unit else 1
    return f"{whole / unit:,.{digits}f} ({part / unit:,.{digits}f})"


def _remarks(report: Report) -> list[str]:
    remarks = [
        f"For one image {report.width} wide and {report.height} high. In brackets: the backbone's "
        "share. A FLOP is a multiply-add, attention included."
    ]
    if machine := report.machine:
        spread = max((row.latency_spread or 0 for row in report.rows), default=0)
        threads = f", {counted(machine['threads'], 'thread')}" * (machine["device"] == "cpu")
        tf32 = ", with TF32 in linear layers and convolutions alike," * bool(machine.get("tf32"))
        repeats = f" Median of {machine['repeats']} processes, up to {spread:.0%} apart."
        remarks.append(
            f"Latency, and peak memory beyond the weights: float32 inference{tf32} on "
            f"{machine['processor']}{threads}.{repeats * (machine['repeats'] > 1)}"
        )
    if any(row.metrics for row in report.rows):
        remarks += _about_metrics(report)
        started = [f"{row.backbone}, {shown(row.weights)}" for row in report.rows if row.weights]
        remarks += [f"Weights: {'; '.join(started)}."] * bool(started)
    remarks += report.warnings()
    for note in dict.fromkeys(note for row in report.rows for note in row.notes):
        names = ", ".join(row.backbone for row in report.rows if note in row.notes)
        remarks.append(f"{names}: {note}")
    for row in report.rows:
        if row.error:
            remarks.append(f"{row.backbone} failed: {' '.join(row.error.split())}")
    return remarks


def _about_metrics(report: Report) -> list[str]:
    data = f" on {shown(report.data)}" if report.data else ""
    rows = [row for row in report.rows if row.runs]
    seeds = {_seeds(row) for row in rows} or {str(report.seed)}
    if len(seeds) == 1 and all(len(row.runs) == 1 for row in rows):
        return [f"Metrics: the last validation of one run each{data}, seed {seeds.pop()}."]
    which = "; ".join(f"{_seeds(row)} for {row.backbone}" for row in rows)
    return [
        f"Metrics: the last validation{data}, as mean ± standard deviation over the seeds "
        f"{which if len(seeds) > 1 else seeds.pop()}.",
        *(
            f"In {shown(short_name(metric))}, the runs of {leader} and {other} overlap."
            for metric, leader, other in report.ties()
        ),
    ]


def _escaped(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
