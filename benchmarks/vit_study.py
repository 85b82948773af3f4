"""Does equivariance help a small ViT on EuroSAT? The study in docs/equivariant-vit.md.

python benchmarks/vit_study.py EuroSAT_RGB --out work_dirs/vit_study

Each finished run is kept, so the same command resumes. It uses one thread; start it several times
to use more cores.
"""

import argparse
import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from eurosat import EuroSAT, accuracy, random_turns, train
from filelock import Timeout
from matplotlib import rc_context
from matplotlib.figure import Figure
from records import Result, mean_and_deviation, recorded

from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import MMSwinError

SHARED = {"img_size": 64, "patch_size": 16, "depth": 3, "num_heads": 2, "mlp_ratio": 2}
EPOCHS = {10: 50, 40: 25, 100: 16}  # by the percentage of the training split
LEARNING_RATES = (1e-3, 3e-3, 1e-2)
RUNS_AT_10 = 3


class Entry(NamedTuple):
    name: str
    label: str
    arguments: dict[str, Any]
    augmented: bool = False
    percents: tuple[int, ...] = tuple(EPOCHS)


def _model(group: str, width: int, grid: str = "square", **others: Any) -> dict[str, Any]:
    return {**SHARED, "group": group, "embed_dims": width, "grid": grid, **others}


# The widths give each about 50,000 parameters.
ENTRIES = (
    Entry("c1", "C1", _model("C1", 32)),
    Entry("c1-augmented", "C1, augmented", _model("C1", 32), augmented=True),
    Entry("d1", "D1", _model("D1", 52)),
    Entry("c4", "C4", _model("C4", 80)),
    Entry("d4", "D4", _model("D4", 112)),
    Entry("c1-hexagonal", "C1, hexagonal", _model("C1", 34, "hexagonal")),
    Entry("c6", "C6, hexagonal", _model("C6", 96, "hexagonal")),
    Entry("d6", "D6, hexagonal", _model("D6", 144, "hexagonal")),
    Entry(
        "d4-irrepwise",
        "D4, irrep-wise heads",
        _model("D4", 112, attention="irrepwise"),
        percents=(10,),
    ),
    Entry(
        "d4-mirrors", "D4, G/D1 + G/D1@45", _model("D4", 112, gset=["D1", "D1@45"]), percents=(10,)
    ),
    Entry("d4-c2", "D4, G/C2", _model("D4", 112, gset="C2"), percents=(10,)),
)


class Study:
    def __init__(self, data: EuroSAT, out: Path) -> None:
        self.data, self.out = data, out

    def results(self, entry: Entry, percent: int) -> list[Result]:
        """The runs of one cell of the table, at the rate that was best on validation at 10%."""
        tried = {lr: self.run(entry, 10, lr, seed=0) for lr in LEARNING_RATES}
        best = max(tried, key=lambda lr: tried[lr]["validation"])
        seeds = range(RUNS_AT_10 if percent == 10 else 1)
        return [self.run(entry, percent, best, seed) for seed in seeds]

    def run(self, entry: Entry, percent: int, lr: float, seed: int) -> Result:
        name = f"{entry.name}_{percent}_{lr:g}_{seed}"
        recipe: dict[str, Any] = {
            "epochs": EPOCHS[percent],
            "batch_size": 32,
            "lr": lr,
            "weight_decay": 0.05,
        }

        def measure() -> Result:
            training, validation, test = self.data.splits(percent)
            torch.manual_seed(seed)
            model = EquivariantViT(num_classes=self.data.classes, **entry.arguments)
            augment = random_turns if entry.augmented else None
            train(model, training, undecayed=model.no_weight_decay(), augment=augment, **recipe)
            splits = {"train": training, "validation": validation, "test": test}
            scores = {split: accuracy(model, samples) for split, samples in splits.items()}
            print(
                f"{name}: training {scores['train']:.1f}%, validation {scores['validation']:.1f}%",
                flush=True,
            )
            return {**scores, "parameters": sum(each.numel() for each in model.parameters())}

        settings = {**entry.arguments, **recipe, "images": self.data.size}
        return recorded(self.out / "runs" / f"{name}.json", settings, measure)


def table(cells: dict[tuple[str, int], list[Result]]) -> str:
    lines = [
        "| Model | Width | Parameters | Rate | 10% | 40% | 100% | Seconds at 10% |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for entry in ENTRIES:
        runs = cells[entry.name, 10]
        scores = [
            mean_and_deviation([run["test"] for run in cells.get((entry.name, percent), [])])
            for percent in EPOCHS
        ]
        seconds = statistics.median(run["cpu_seconds"] for run in runs)
        lines.append(
            f"| {entry.label} | {entry.arguments['embed_dims']} | {runs[0]['parameters']:,} | "
            f"{runs[0]['settings']['lr']:g} | {' | '.join(scores)} | {seconds:.0f} |"
        )
    return "\n".join(lines) + "\n"


def plot(cells: dict[tuple[str, int], list[Result]]) -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for entry in (each for each in ENTRIES if len(each.percents) > 1):
        scores = [[run["test"] for run in cells[entry.name, percent]] for percent in EPOCHS]
        style = "--" if entry.arguments["grid"] == "hexagonal" else "-"
        (line,) = axes.plot(
            list(EPOCHS), list(map(statistics.mean, scores)), f"o{style}", label=entry.label
        )
        axes.vlines(10, min(scores[0]), max(scores[0]), color=line.get_color())
    axes.set(
        xscale="log", xlabel="Share of the training split", ylabel="Top-1 on the test split (%)"
    )
    axes.set_xticks(list(EPOCHS), [f"{percent}%" for percent in EPOCHS])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("eurosat", type=Path, help="a folder with one folder of images per class")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/vit_study"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    study = Study(EuroSAT(arguments.eurosat), arguments.out)

    wanted = [
        (entry, percent) for percent in EPOCHS for entry in ENTRIES if percent in entry.percents
    ]
    cells = {}
    for entry, percent in wanted * 2:  # the second pass finds what other processes have finished
        with suppress(Timeout):
            cells[entry.name, percent] = study.results(entry, percent)
    if len(cells) < len(wanted):
        print("Other processes are on the remaining runs. The last one will write the results.")
        return
    (arguments.out / "table.md").write_text(table(cells), encoding="utf-8")
    with rc_context({"svg.hashsalt": "mmswin", "svg.fonttype": "none"}):
        plot(cells).savefig(arguments.out / "plot.svg", metadata={"Date": None})
    print(f"\n{table(cells)}\nThe table and the plot are in {arguments.out}.")


if __name__ == "__main__":
    try:
        main()
    except MMSwinError as error:
        raise SystemExit(f"error: {error}") from None
