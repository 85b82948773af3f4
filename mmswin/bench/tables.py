"""A report as tables, for a terminal or in Markdown."""

from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from mmswin.bench.results import Report


def format_seconds(seconds: float) -> str:
    return (
        f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1000:.{0 if seconds >= 0.1 else 1}f} ms"
    )


def format_shape(shape: list[int]) -> str:
    return "x".join(map(str, shape))


def _mebibytes(count: float) -> str:
    return f"{count / 2**20:,.0f}"


def _rate(count: float) -> str:
    return f"{count:,.0f}/s" if count >= 100 else f"{count:.2f}/s"


_TIMES = "{:.2f}x".format
_Column = tuple[str, str, Callable[[Any], str]]
# A row's key, its heading and its format. A column appears if any row has a value for it.
_COLUMNS: list[_Column] = [
    ("area", "Area", "{:.1f}x".format),
    ("median_seconds", "Time", format_seconds),
    ("spread", "Spread", "{:.0%}".format),
    ("speedup", "Speedup", _TIMES),
    ("time_per_pixel", "Time per pixel", _TIMES),
    ("over_floor", "Over floor", _TIMES),
    ("peak_bytes", "Peak MiB", _mebibytes),
    ("peak_ratio", "Peak ratio", _TIMES),
    ("peak_per_pixel", "Peak per pixel", _TIMES),
    ("saved_bytes", "Saved MiB", _mebibytes),
    ("saved_ratio", "Saved ratio", _TIMES),
    ("error", "Error", lambda error: f"{error:.0e}" if error else "0"),
]


def describe_run(report: Report) -> str:
    machine, plan = report["machine"], report["plan"]
    threads = f", {_count(plan['threads'], 'thread')}" if plan["device"] == "cpu" else ""
    threads += " (CPU time)" * bool(report.get("is_cpu_time"))
    repeats = _count(plan["repeats"], "repeat")
    dtype = plan["dtype"] + " with TF32" * bool(machine.get("tf32") and plan["dtype"] == "float32")
    return f"{machine['processor']}{threads}, {dtype}, median of {repeats}"


class Printer:
    """Prints a report to standard output as it grows: each call adds what is new."""

    def __init__(self, markdown: bool) -> None:
        self._markdown = markdown
        # Whatever the terminal's width: to fit a narrow one, rich would drop columns.
        self._console = Console(markup=False, highlight=False, soft_wrap=True, width=1000)
        self._printed: set[str] = set()

    def show(self, report: Report) -> None:
        if not self._printed:
            versions = report["machine"]["versions"].items()
            listed = ", ".join(f"{package} {version}" for package, version in versions)
            self._console.print(f"{describe_run(report)}.\n{listed}.\n")
            self._notes([f"Skipped {name}: {why}." for name, why in report["skipped"].items()])
        for key, part in report["parts"].items():
            if key not in self._printed:
                self._printed.add(key)
                self._part(part)

    def _part(self, part: dict[str, Any]) -> None:
        title = f"{part['title']}, {format_shape(part['shape'])}"
        if "contenders" not in part:
            self._table(title, _cells(part))
            self._notes(_part_notes(part))
            return
        for name, label in part["contenders"].items():
            rows = [row for row in part["rows"] if row["contender"] == name]
            self._table(f"{title}: {label}", _method_cells(rows))
            self._notes(_failures(rows))
        self._notes(_method_notes(part))

    def _table(self, title: str, table: list[list[str]]) -> None:
        self._console.print(f"### {title}\n" if self._markdown else title, style="bold")
        headings, *rows = table
        if self._markdown:
            for cells in (headings, ["---", *["---:"] * (len(headings) - 1)], *rows):
                self._console.print(f"| {' | '.join(cells)} |")
            self._console.print()
        else:
            self._console.print(_terminal_table(headings, rows))
            self._console.print()

    def _notes(self, notes: list[str]) -> None:
        if notes:
            self._console.print("".join(f"- {note}\n" for note in notes))


def _terminal_table(headings: list[str], rows: list[list[str]]) -> Table:
    """With headings on two lines, to keep it narrow."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, heading in enumerate(headings):
        lines = heading.replace(" ", "\n", 1)
        table.add_column(lines, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    return table


def _cells(part: dict[str, Any]) -> list[list[str]]:
    rows = list(part["rows"])
    if part["floor"]:
        rows.append({"label": "Floor", "median_seconds": part["floor"]["seconds"]})
    return _filled(rows, _COLUMNS)


def _method_cells(rows: list[dict[str, Any]]) -> list[list[str]]:
    figures = {
        heading: text
        for key, text in (("layer_seconds", format_seconds), ("images_per_second", _rate))
        for row in rows
        for heading in row[key]
    }
    columns = [
        *((heading, heading, text) for heading, text in figures.items()),
        ("over_cyclic", "Over cyclic", _TIMES),
        ("exponent", "Exponent", "{:.2f}".format),
        *(column for column in _COLUMNS if column[0] in ("spread", "error")),
    ]
    if any(row["kernel"] != "none" for row in rows):
        columns.append(("kernel", "Native attention", str))
    flat = [row | row["layer_seconds"] | row["images_per_second"] for row in rows]
    return _filled(flat, columns)


def _method_notes(part: dict[str, Any]) -> list[str]:
    rows = part["rows"]
    notes = ["A time is one attention layer's, with its projections, for the whole batch."]
    if part["is_cpu_time"]:
        notes.append("On one thread, the clock is the process's CPU time.")
    if any(row["images_per_second"] for row in rows):
        notes.append("A rate is the whole backbone's, in images per second.")
        notes.append("Over cyclic is a backbone's time over the cyclic shift's: the median of all.")
    if any("exponent" in row for row in rows):
        notes.append("Time grows as the area to the Exponent: 1 is linear, and 2 quadratic.")
    if any(row["kernel"] != "none" for row in rows):
        notes.append(
            "In float32 the default runs every method's linear layers and norms in native kernels, "
            "but attention only in the blocks named. The sdpa table compares like with like."
        )
    return notes


def _filled(rows: list[dict[str, Any]], offered: list[_Column]) -> list[list[str]]:
    columns = [column for column in offered if any(row.get(column[0]) is not None for row in rows)]
    return [
        ["", *(heading for _, heading, _ in columns)],
        *(
            [
                row["label"],
                *("" if row.get(key) is None else text(row[key]) for key, _, text in columns),
            ]
            for row in rows
        ),
    ]


def _part_notes(part: dict[str, Any]) -> list[str]:
    notes = [f"Speedup and ratios are against {part['baseline']}."] if part["baseline"] else []
    if larger := [row["shape"] for row in part["rows"] if row["shape"] != part["shape"]]:
        notes.append(
            f"The larger input is {format_shape(larger[0])}. Linear cost is 1.00x per pixel."
        )
    if floor := part["floor"]:
        speeds = {name: f"{speed / 1e9:,.0f}" for name, speed in floor["flops_per_second"].items()}
        best = speeds.pop(floor["library"])
        others = "".join(f"; {name} reaches {speed}" for name, speed in speeds.items())
        notes.append(
            f"The floor is {floor['flops'] / 1e9:,.1f} GFLOP at {floor['library']}'s "
            f"{best} GFLOP/s{others}."
        )
    return [*notes, *_failures(part["rows"])]


def _failures(rows: list[dict[str, Any]]) -> list[str]:
    failed = (row for row in rows if row["problem"])
    return list(dict.fromkeys(f"{r['label']} failed: {r['problem'].rstrip('.')}." for r in failed))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' if number != 1 else ''}"
