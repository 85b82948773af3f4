"""A plot of a run's loss and validation metric, kept up to date in its work folder."""

import json
import math
import time
from collections.abc import Callable
from functools import wraps
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from mmengine.hooks import Hook

from mmswin.files import replacing

PLOT_FILE, POINTS_FILE = "curves.png", "curves.json"
_LOSS_POINTS = 200
_SECONDS_BETWEEN_PLOTS = 30
_HEADLINE_METRICS = ("bbox_mAP", "segm_mAP", "mAP", "PQ", "mIoU", "mDice", "mFscore", "top1")

Curves = dict[str, list[list[float]]]  # steps done and the value then, for "loss" and each metric


def _warn_on_failure(method: Callable[..., None]) -> Callable[..., None]:
    """Run in the main process only, and turn any failure into one warning."""

    @wraps(method)
    def guarded(self: "CurvesHook", runner: Any, *args: Any, **kwargs: Any) -> None:
        try:
            if runner.rank == 0:
                method(self, runner, *args, **kwargs)
        except Exception as error:  # a failed plot must not stop the training
            if not self.has_warned:
                runner.logger.warning(f"Cannot update {PLOT_FILE}, but the run goes on: {error!r}")
            self.has_warned = True

    return guarded


class CurvesHook(Hook):
    """Keeps its points in a file. A checkpoint would lack the validation that follows it."""

    def __init__(self, resumed_checkpoint: str | None = None) -> None:
        self._resumed_checkpoint = resumed_checkpoint
        self._curves: Curves = {"loss": []}
        self._recent_losses: list[float] = []
        self._step = 0
        self._plotted_at = time.monotonic()
        self.has_warned = False

    @_warn_on_failure
    def before_train(self, runner: Any) -> None:
        self._step = runner.iter
        runner.logger.info(f"Loss and metric are plotted in {Path(runner.work_dir, PLOT_FILE)}.")
        if self._resumed_checkpoint:
            folders = Path(self._resumed_checkpoint).parent, Path(runner.work_dir)
            file = next((f / POINTS_FILE for f in folders if (f / POINTS_FILE).is_file()), None)
            for name, points in json.loads(file.read_bytes()).items() if file else ():
                # What followed the checkpoint is about to be done again.
                self._curves[name] = [point for point in points if point[0] <= self._step]

    @_warn_on_failure
    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        self._step = runner.iter + 1
        loss = float(runner.message_hub.get_scalar("train/loss").current())
        if math.isfinite(loss):  # mixed precision skips the other steps
            self._recent_losses.append(loss)
        if self._step % math.ceil(runner.max_iters / _LOSS_POINTS) == 0:
            self._end_interval()
            if time.monotonic() - self._plotted_at >= _SECONDS_BETWEEN_PLOTS:
                self._update(runner)

    @_warn_on_failure
    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._save_points(runner)

    @_warn_on_failure
    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        for name, value in (metrics or {}).items():
            if isinstance(value, Real) and math.isfinite(value) and not name.endswith("time"):
                # A resumed run may validate its checkpoint's step again.
                earlier = [point for point in self._curves.get(name, []) if point[0] < self._step]
                self._curves[name] = [*earlier, [self._step, float(value)]]
        if self._step < runner.max_iters:
            self._update(runner)

    @_warn_on_failure
    def after_train(self, runner: Any) -> None:
        self._update(runner)

    def _end_interval(self) -> None:
        if self._recent_losses:
            self._curves["loss"].append([self._step, fmean(self._recent_losses)])
            self._recent_losses = []

    def _save_points(self, runner: Any) -> None:
        self._end_interval()
        with replacing(Path(runner.work_dir, POINTS_FILE)) as partial:
            partial.write_text(json.dumps(self._curves))

    def _update(self, runner: Any) -> None:
        self._plotted_at = time.monotonic()
        self._save_points(runner)
        with replacing(Path(runner.work_dir, PLOT_FILE)) as partial:
            plot(self._curves, runner.max_iters).savefig(partial, format="png")


def metrics_at(folder: Path, step: object) -> dict[str, float]:
    """What a work folder's run measured in its validation after so many steps."""
    try:
        curves = json.loads((folder / POINTS_FILE).read_bytes())
        points = ((name, *point) for name in curves.keys() - {"loss"} for point in curves[name])
        found = {name: value for name, at, value in points if at == step}
        return {name: found[name] for name in curves if name in found}
    except (OSError, ValueError, TypeError, AttributeError):  # it is no work folder
        return {}


def short_name(metric: str) -> str:
    """Without its evaluator's prefix, such as ``coco/``."""
    return metric.rpartition("/")[2]


def headline_metrics(names: list[str]) -> list[str]:
    """The ones that a task is usually judged by, or else the first."""
    return [name for name in names if short_name(name) in _HEADLINE_METRICS] or names[:1]


def plot(curves: Curves, steps: int) -> Figure:
    """The loss beside the headline metrics."""
    shown = headline_metrics([name for name in curves if name != "loss" and curves[name]])
    figure = Figure((10 if shown else 5.5, 3.8), dpi=100)
    figure.subplots_adjust(left=0.07 if shown else 0.12, right=0.97, bottom=0.14, top=0.9)
    panels = figure.subplots(1, 2 if shown else 1, squeeze=False)[0]
    for panel, title, names in zip(
        panels, ("Training loss", "Validation"), (["loss"], shown), strict=False
    ):
        for name in names:
            is_sparse = len(curves[name]) < 50
            label = short_name(name).replace("$", r"\$")
            if curves[name]:
                label = f"{label}: {curves[name][-1][1]:.4g}"
                panel.plot(
                    *zip(*curves[name], strict=True), ".-" if is_sparse else "-", label=label
                )
                panel.legend()
        panel.set(title=title, xlabel="step", xlim=(0, 1.02 * steps))
        panel.set_ylim(bottom=min(panel.get_ylim()[0], 0))
        panel.locator_params(axis="x", nbins=5, integer=True)
        panel.grid(alpha=0.3)
    return figure
