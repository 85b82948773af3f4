"""Count every config's parameters and FLOPs, and rewrite the tables of docs/model-zoo.md.

    python benchmarks/model_zoo.py

The published figures come from model-index.yml.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

import mmswin.compat
from mmswin.compare.flops import count_flops, count_parameters

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/model-zoo.md"
_HEADER = [
    "| Config | Counted parameters | Counted GFLOPs | Published size | Paper | Authors' file |",
    "|---|--:|--:|--:|--:|--:|",
]

Entry = dict[str, Any]  # a model of the index


class Counts(NamedTuple):
    parameters: int
    flops: int


def entries() -> list[Entry]:
    return yaml.safe_load((ROOT / "model-index.yml").read_text())["Models"]


def count(entry: Entry) -> Counts:
    cfg = Config.fromfile(ROOT / entry["Config"])
    with DefaultScope.overwrite_default_scope(cfg.default_scope), torch.device("meta"):
        model = MODELS.build(cfg.model)
    return Counts(count_parameters(model), count_flops(model, _input_size(entry, cfg)))


def _input_size(entry: Entry, cfg: Config) -> tuple[int, int]:
    if cfg.default_scope == "mmdet":
        return 1280, 800
    if cfg.default_scope == "mmseg":
        return (2560, 640) if entry["Name"].endswith("640x640") else (2048, 512)
    side = int(entry["Name"].rpartition("x")[2]) if entry["Name"][-1].isdigit() else 224
    return side, side


def row(entry: Entry, counts: Counts) -> str:
    results = {
        result["Published in"]: " / ".join(map(str, result["Metrics"].values()))
        for result in entry.get("Results", ())
    }
    size, weights = entry.get("Metadata"), entry.get("Weights")
    cells = [
        f"[{entry['Name']}](../{entry['Config']})",
        f"{counts.parameters:,}",
        f"{counts.flops / 1e9:.1f}",
        f"{size['Parameters'] / 1e6:g}M, {size['FLOPs'] / 1e9:g}G" if size else "",
        results.get("paper", ""),
        f"[{results.get('README', 'file')}]({weights})" if weights else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    def table(found: re.Match[str]) -> str:
        listed = [entry for entry in entries() if entry["In Collection"] == found[2]]
        return "\n".join([found[1], *_HEADER, *(row(entry, count(entry)) for entry in listed), ""])

    PAGE.write_text(re.sub(r"(<!-- collection: (\w+) -->)\n(\|.*\n)*", table, PAGE.read_text()))


if __name__ == "__main__":
    mmswin.compat.activate()
    main()
