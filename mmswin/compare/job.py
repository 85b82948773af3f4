"""A whole comparison, from a config and the backbones' names to a report and its files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmswin import launchers
from mmswin.bench.plan import Plan
from mmswin.compare import choices
from mmswin.compare.comparison import Comparison
from mmswin.compare.forward import Size
from mmswin.compare.report import Report, keep_earlier, read_report
from mmswin.compare.swap import Weights, as_plain
from mmswin.errors import ArgumentError
from mmswin.runs.catalog import find_config
from mmswin.runs.config import load_config
from mmswin.runs.planning import Fitting, recipe_for
from mmswin.wording import warn


class Compared(NamedTuple):
    report: Report
    files: list[Path]  # those written


def compare_backbones(
    config: str | Path | None,
    backbones: Mapping[str, Weights],
    fitting: Fitting,
    *,
    train: bool,
    seed: int | None,
    seeds: str | None,
    size: Size | None,
    timing: Plan | None,
    work_dir: Path | None,
    write_configs: Path | None,
    cfg_options: Mapping[str, Any],
) -> Compared:
    """``mmswin compare``, whose help explains the arguments."""
    if launchers.detect() != "none":
        raise ArgumentError(
            "compare runs in one process. For several GPUs, use --write-configs and `mmswin train`."
        )
    if seeds is not None and not train:
        raise ArgumentError("--seeds repeats the training. Give --train too.")
    if seed is not None and "," in (seeds or ""):
        raise ArgumentError("--seeds lists the seeds. Leave out --seed.")
    choices.choose_seeds(seeds, 0)  # before the data is read
    changes = dict(cfg_options)
    choices.require_shared(changes)
    config = config or recipe_for(fitting.data, fitting.reading)
    data_name = fitting.data.expanduser().resolve().name if fitting.data else None
    name = find_config(config).stem + (f"_{data_name}" if fitting.data else "")
    folder = Path(work_dir or changes.pop("work_dir", None) or Path("work_dirs", "compare", name))
    stem, is_saved = "results" if train else "costs", bool(train or work_dir)
    earlier = read_report(folder, stem) if is_saved else None

    cfg = as_plain(load_config(config, None if fitting.data else changes, folder))
    if cfg.get("launcher"):  # a saved config names that of its own run
        cfg.launcher = "none"
    fitting.apply(cfg, changes, warn_of_batch=train)
    own = cfg.get("randomness") or {}
    all_seeds = choices.choose_seeds(seeds, (own.get("seed") or 0) if seed is None else seed)
    if train or seed is not None:
        cfg.randomness = {**own, "seed": all_seeds[0]}

    comparison = Comparison(cfg, backbones, size, fitting.adapting.freeze)
    report = comparison.report
    report.data = data_name
    trainings = comparison.prepare_training() if train else None
    files = comparison.write_configs(write_configs) if write_configs else []
    comparison.count()
    if timing:
        comparison.measure(timing)
    if trainings:
        if earlier:
            keep_earlier(report, earlier, trainings.finished)
        for warning in report.warnings():
            warn(warning)
        comparison.train(trainings, all_seeds)
    if is_saved:
        files += comparison.save(stem)
    return Compared(report, files)
