"""Draw the plot of docs/performance.md from the results of ``mmswin bench --json``.

python benchmarks/plot_performance.py results.json docs/images/performance.svg
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mmswin.bench import results
from mmswin.bench.tables import describe_run, format_seconds, format_shape
from mmswin.errors import ArgumentError, MMSwinError

DEFAULT, OTHER_BACKEND, PEER, CONVNET, FLOOR = "#1f5fbf", "#9dbbe8", "#77808c", "#cfd3d9", "#c2410c"


class Panel(NamedTuple):
    part: str
    key: str
    title: str


PANELS = (
    Panel("inference", "median_seconds", "Inference time"),
    Panel("inference", "peak_bytes", "Inference peak memory"),
    Panel("training", "median_seconds", "Training step time"),
    Panel("training", "saved_bytes", "Saved for backward"),
)


def draw(report: results.Report) -> Figure:
    """One bar for each contender in each of the panels that the report has figures for."""
    parts = report["parts"]
    panels = [
        (panel, rows)
        for panel in PANELS
        if panel.part in parts
        if (rows := {row["label"]: row for row in parts[panel.part]["rows"] if row[panel.key]})
    ]
    if not panels:
        raise ArgumentError("The results have no figures from --parts inference or training.")
    labels = list(dict.fromkeys(label for _, rows in panels for label in rows))
    size = (1.8 + 2.3 * len(panels), 1.3 + 0.3 * len(labels))
    figure = Figure(figsize=size, layout="constrained")
    row_of_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (panel, rows) in zip(row_of_axes, panels, strict=True):
        _draw_panel(
            axes, panel, parts[panel.part], {labels.index(k): row for k, row in rows.items()}
        )
    row_of_axes[0].set_yticks(range(len(labels)), labels)
    row_of_axes[0].set_ylim(len(labels) + 0.2, -0.6)
    figure.supxlabel(
        f"Swin-T backbone; shorter is better. {describe_run(report)}.", size=9, color=PEER
    )
    return figure


def _draw_panel(axes: Axes, panel: Panel, part: dict[str, Any], rows: dict[int, Any]) -> None:
    is_time = panel.key == "median_seconds"
    for place, row in rows.items():
        value = end = row[panel.key]
        axes.barh(place, value, 0.7, color=_colour(row))
        if is_time:  # from the fastest repeat to the slowest
            end = max(row["seconds"])
            axes.hlines(place, min(row["seconds"]), end, color="black", linewidth=1)
        text = format_seconds(value) if is_time else f"{value / 2**20:,.0f} MiB"
        _write(axes, text, end, place, "black")
    if is_time and part["floor"]:
        seconds, bottom = part["floor"]["seconds"], max(rows) + 0.85
        axes.vlines(seconds, -0.5, bottom + 0.2, color=FLOOR, linestyle="--", linewidth=1.2)
        _write(axes, f"floor, {format_seconds(seconds)}", seconds, bottom, FLOOR)
    axes.set_title(f"{panel.title}\n{format_shape(part['shape'])}", loc="left", size=10)
    axes.set_xlim(0, axes.dataLim.xmax * 1.4)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _write(axes: Axes, text: str, x: float, y: float, colour: str) -> None:
    """To the right of a point, and over the floor's line."""
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
    axes.annotate(
        text,
        (x, y),
        (4, 0),
        textcoords="offset points",
        va="center",
        size=9,
        color=colour,
        bbox=backing,
    )


def _colour(row: dict[str, Any]) -> str:
    if row["name"].startswith("mmswin"):
        return DEFAULT if row["name"] == "mmswin" else OTHER_BACKEND
    return CONVNET if row["error"] is None else PEER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path, help="the file that mmswin bench --json wrote")
    parser.add_argument("picture", type=Path, help="the file to write, such as performance.svg")
    arguments = parser.parse_args()
    try:
        figure = draw(results.read(arguments.results))
    except MMSwinError as error:
        parser.error(str(error))
    arguments.picture.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "mmswin"}):  # the same results give the same file
        figure.savefig(arguments.picture, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
