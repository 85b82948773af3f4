"""Swap the backbone of every config in the mmdet and mmseg wheels, and count the outcomes.

    python benchmarks/swap_sweep.py [--preset NAME] [WORD ...]

Each config gets Swin-T, or ResNet-50 if it has a Swin. Words choose configs by their paths. A swap
runs the new model's inference and auxiliary heads on an image without values, so no weights, data
or GPU are needed. Models that differ only in classes, losses or weights are tried once.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.registry import DefaultScope

import mmswin.compat
from mmswin.compare import probe
from mmswin.compare.swap import inner_model, swap
from mmswin.errors import MMSwinError
from mmswin.runs.config import load_config

_MAY_CHANGE = {
    "model",
    "optim_wrapper",
    "load_from",
    "resume",
    "work_dir",
    "find_unused_parameters",
}
_SHAPELESS = ("num_classes", "init_cfg", "pretrained", "train_cfg", "data_preprocessor", "loss_")


def toolbox_configs() -> list[tuple[str, Path]]:
    """The families take turns, so that a fault of any one shows early."""
    seen: Counter[Path] = Counter()
    found = []
    for toolbox in ("mmdet", "mmseg"):
        root = Path(import_module(toolbox).__path__[0], ".mim", "configs")
        for file in sorted(root.rglob("*.py")):
            if "_base_" not in file.parts:
                seen[file.parent] += 1
                found.append((seen[file.parent], f"{toolbox}/{file.relative_to(root)}", file))
    return [(name, file) for _, name, file in sorted(found)]


def structure(value: Any) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if not str(key).startswith(_SHAPELESS))
        return frozenset((key, structure(value[key])) for key in kept)
    return tuple(map(structure, value)) if isinstance(value, list | tuple) else value


def once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For each toolbox and structure. Failures are remembered too."""
    known: dict[Any, Any] = {}

    def remembering(*arguments: Any) -> Any:
        key = DefaultScope.get_current_instance().scope_name, structure(arguments)
        if key not in known:
            try:
                known[key] = function(*arguments)
            except Exception as error:
                known[key] = error
        if isinstance(known[key], Exception):
            raise known[key]
        return known[key]

    return remembering


def outcome(file: Path, preset: str | None) -> tuple[str, str]:
    try:
        cfg = load_config(file)
    except MMSwinError as error:
        return "no model" if "defines no model" in str(error) else "unreadable", str(error)
    has_swin = "Swin" in str((inner_model(cfg).get("backbone") or {}).get("type"))
    try:
        swapped = swap(cfg, preset or ("r50" if has_swin else "swin-t"))
    except MMSwinError as error:
        reason = str(error).partition(f"{file}: ")[2] or str(error)
        return "CRASHED" if "MMSWIN_TRACEBACK" in reason else "refused", reason
    before, after = cfg.to_dict(), swapped.cfg.to_dict()
    if changed := [key for key in before if key not in _MAY_CHANGE and before[key] != after[key]]:
        return "WRONG", f"it changed {changed}"
    untried = [note for note in swapped.notes if "tried out" in note]
    return ("swapped, not run", untried[0]) if untried else ("swapped and run", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--preset")
    arguments = parser.parse_args()
    mmswin.compat.activate()
    for name in ("build_empty", "maps_of", "dry_run"):
        setattr(probe, name, once(getattr(probe, name)))
    counts: Counter[tuple[str, str]] = Counter()
    for name, file in toolbox_configs():
        if not arguments.words or any(word in name for word in arguments.words):
            result, reason = outcome(file, arguments.preset)
            counts[name.partition("/")[0], result] += 1
            print(name, result, " ".join(reason.split()), sep="\t", flush=True)
    for (toolbox, result), count in sorted(counts.items()):
        print(f"{toolbox}: {count} {result}")
    sys.exit(any(result.isupper() for _, result in counts))


if __name__ == "__main__":
    main()
