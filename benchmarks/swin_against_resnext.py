"""Pretrained Swin-T against ResNeXt-50 and ResNet-50, fine-tuned under one recipe.

    python benchmarks/swin_against_resnext.py --camvid data/camvid --pennfudan data/pennfudan

Each backbone searches its learning rate in the same way with the first seed, and repeats the best
with the others. Repeat the command to continue. The sets can run side by side, in a command each.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from records import recorded

import mmswin.compat
from mmswin.compare import PRESETS
from mmswin.config.adaptation import recipe
from mmswin.data.options import Task
from mmswin.runs.config import load_config
from mmswin.runs.work_folder import last_checkpoint

# How each one's weights were made, all on ImageNet-1K alone.
PRETRAINING = {
    "swin-t": "the authors' recipe, with AdamW",
    "x50-32x4d": "the A1 recipe with stronger regularisation and augmentation",
    "r50": "the A1 recipe of 'ResNet strikes back', with LAMB",
}
RATE_STEP = 3
SIZE = "384x480"  # for the FLOPs: CamVid's images, padded


class Study(NamedTuple):
    task: Task
    metrics: tuple[str, ...]  # the first chooses the rate
    has_test_split: bool
    reading: dict[str, str]  # what its files leave open


CAMVID = "sky building pole road pavement tree sign fence car pedestrian bicyclist"
LEGEND = ",".join(f"{value}={name}" for value, name in enumerate(CAMVID.split()))
STUDIES = {
    "camvid": Study(Task.SEGMENTATION, ("mIoU",), True, {"classes": LEGEND, "ignore": "11"}),
    "pennfudan": Study(Task.DETECTION, ("coco/bbox_mAP", "coco/segm_mAP"), False, {}),
}
Runs = dict[int, dict[str, float]]  # the metrics of each seed


class Comparison:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.study, self.options = name, STUDIES[name], options
        self.data, self.config = getattr(options, name), recipe.NAMES[self.study.task]
        self.usual_rate = load_config(self.config).optim_wrapper.optimizer.lr

    def folder(self, rate: float) -> Path:
        return self.options.out / self.name / f"lr{rate:g}"

    def train(self, backbones: list[str], rate: float, seeds: int) -> dict[str, Any]:
        """The rows of ``mmswin compare``. A run that fails, as by diverging, is missing there."""
        flags = {"data": self.data, "backbones": ",".join(backbones), "lr": rate, "seeds": seeds}
        flags["size"] = SIZE
        flags |= {"work-dir": self.folder(rate), "steps": self.options.steps, **self.study.reading}
        words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        command = [sys.executable, "-m", "mmswin", "compare", self.config, "--train", "--no-timing"]
        status = subprocess.run([*command, *words], check=False).returncode
        file = self.folder(rate) / "results.json"
        rows = json.loads(file.read_bytes())["rows"] if file.is_file() else []
        if status and not (status == 1 and any(row["error"] for row in rows)):
            sys.exit(status)
        return {row["backbone"]: row for row in rows}

    def test(self, backbone: str, rate: float, seed: int) -> dict[str, float]:
        """On images that played no part in choosing the rate."""
        run = self.folder(rate) / (f"{backbone}_seed{seed}" if seed else backbone)

        def score() -> dict[str, float]:
            model = mmswin.load(str(last_checkpoint(run)))
            return model.test(self.data, split="test", work_dir=run / "test")

        return recorded(run / "test.json", {}, score)

    def search(self, backbone: str) -> dict[float, dict[str, Any]]:
        """The row at each rate, from the recipe's outward until the best has two neighbours."""
        rows, best = {}, 0  # by the power of RATE_STEP
        while untried := [power for power in (best, best + 1, best - 1) if power not in rows]:
            for power in untried:
                rows[power] = self.train([backbone], self._rate(power), 1)[backbone]
            best = max(rows, key=lambda power: self._score(rows[power]) or 0)
        return {self._rate(power): row for power, row in rows.items()}

    def _rate(self, power: int) -> float:
        return float(f"{self.usual_rate * RATE_STEP**power:.2g}")

    def _score(self, row: dict[str, Any]) -> float | None:
        return _runs(row).get(0, {}).get(self.study.metrics[0])

    def table(self) -> str:
        metric = self.study.metrics[0]
        searches = {name: self.search(name) for name in self.options.backbones}
        rates = sorted({rate for search in searches.values() for rate in search})
        headings = ["Backbone", "Params, M", "FLOPs, G", *(f"At {rate:g}" for rate in rates)]
        headings += [f"Val {each.rpartition('/')[2]}" for each in self.study.metrics]
        headings += [f"Test {metric}"] * self.study.has_test_split
        lines = [headings, ["---", *["--:"] * (len(headings) - 1)]]
        for name, search in searches.items():
            tried = {rate: self._score(row) for rate, row in search.items()}
            best = max(tried, key=lambda rate: tried[rate] or 0)
            row = search[best]
            if len(_runs(row)) < self.options.seeds:
                row = self.train([name], best, self.options.seeds)[name]
            cells = [name, f"{row['parameters'] / 1e6:.1f}", f"{row['flops'] / 1e9:.1f}"]
            for rate in rates:
                score = tried.get(rate)
                cell = (
                    "failed" * (rate in tried)
                    if score is None
                    else f"{_percent(metric, score):.1f}"
                )
                cells.append(f"**{cell}**" if rate == best else cell)
            cells += [_summary(_runs(row), each) for each in self.study.metrics]
            if self.study.has_test_split:
                cells.append(_summary({s: self.test(name, best, s) for s in _runs(row)}, metric))
            lines.append(cells)
        return "\n".join([f"{self.name}:", "", *(f"| {' | '.join(cells)} |" for cells in lines)])


def _runs(row: dict[str, Any]) -> Runs:
    return {run["seed"]: run["metrics"] for run in row["runs"]}


def _percent(metric: str, score: float) -> float:
    return 100 * score if metric.startswith("coco/") else score


def _summary(runs: Runs, metric: str) -> str:
    """With so few seeds, each one's score says more than a deviation."""
    scores = [_percent(metric, metrics[metric]) for metrics in runs.values()]
    each = ", ".join(f"{score:.1f}" for score in scores)
    return f"{statistics.mean(scores):.1f} ({each})" if scores else "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in STUDIES:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/swin_against_resnext"))
    parser.add_argument("--backbones", nargs="+", choices=PRETRAINING, default=list(PRETRAINING))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, help="of each run; by default the recipe's")
    options = parser.parse_args()
    if not (names := [name for name in STUDIES if getattr(options, name)]):
        parser.error("give --camvid, --pennfudan or both")
    mmswin.compat.activate()

    tables = [Comparison(name, options).table() for name in names]
    print("", *tables, sep="\n\n")
    print(f"\nFLOPs are for {SIZE} pixels. The columns 'At' give the score at each learning rate.")
    print("The search used the first seed and the validation images. In brackets: each seed.")
    for name in options.backbones:
        print(f"{name}: {PRESETS[name].hub}, from ImageNet-1K by {PRETRAINING[name]}.")


if __name__ == "__main__":
    main()
