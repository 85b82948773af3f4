"""A report's accuracy against each of its costs."""

import io

from matplotlib.figure import Figure

from mmswin.compare.report import Report
from mmswin.runs.hooks.curves import short_name
from mmswin.wording import shown

_MARKERS = "osD^vP"


def as_png(report: Report) -> bytes | None:
    """None while no backbone has a metric."""
    metric = next(iter(report.headline_metrics()), "")
    rows = [row for row in report.rows if metric in row.metrics]
    costs = [
        (name, label, unit)
        for name, label, unit in (
            ("flops", f"GFLOPs at {report.height}x{report.width} (HxW)", 1e9),
            ("parameters", "Parameters, millions", 1e6),
            ("latency_seconds", "Latency, ms", 1e-3),
        )
        if any(getattr(row, name) for row in rows)
    ]
    if not costs:
        return None
    figure = Figure((1.8 + 2.6 * len(costs), 3.1), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
    is_mixed, points = len({bool(row.weights) for row in rows}) > 1, {}
    for panel, (name, label, unit) in zip(panels, costs, strict=True):
        for index, row in enumerate(rows):
            if cost := getattr(row, name):
                is_marked = is_mixed and not row.weights
                (points[row.backbone + " (from scratch)" * is_marked],) = panel.plot(
                    cost / unit,
                    row.metrics[metric],
                    f"C{index % 10}{_MARKERS[index % len(_MARKERS)]}",
                    markersize=8,
                    fillstyle="none" if is_marked else "full",
                )
                if len(runs := row.scores(metric)) > 1:
                    panel.plot([cost / unit] * len(runs), runs, f"C{index % 10}_-", linewidth=1)
        panel.set(xlabel=label, xlim=(0, 1.12 * panel.get_xlim()[1]))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel(shown(short_name(metric)), parse_math=False)
    # At least a tenth of the best score, so that a tie does not look like a gap.
    scores = [score for row in rows for score in (row.metrics[metric], *row.scores(metric))]
    low, high = min(scores), max(scores)
    half = max(0.65 * (high - low), 0.05 * abs(high)) or 0.05
    bottom = (low + high) / 2 - half
    panels[0].set_ylim(max(bottom, -0.1 * half) if low >= 0 else bottom, (low + high) / 2 + half)
    figure.legend(points.values(), points.keys(), loc="outside right upper", frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
