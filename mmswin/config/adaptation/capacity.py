"""Making room for more objects in an image than COCO has: in proposals, detections and the AP."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from mmengine.config import Config

from mmswin.data.dataset import Dataset, Sample
from mmswin.settings import Settings, kind, nested_dicts

_DETECTIONS = ("max_per_img", "max_per_image")
_QUERIES = ("num_queries", "num_proposals")  # each is a row of weights, and finds one object
_SPARE = 1.5  # for the false detections that outrank a true one
_PROPOSALS_PER_DETECTION = 4
_METRIC_LIMIT = 100


def fit(
    cfg: Config,
    dataset: Dataset,
    samples: Sequence[Sample],
    options: Iterable[str],
    is_trained: bool,
) -> None:
    """Raise the limits that the fullest image exceeds, unless ``options`` set one.

    A trained model's queries stay.
    """
    most = max((sum(not each.is_crowd for each in s.instances) for s in samples), default=0)
    wanted = math.ceil(most * _SPARE / 100) * 100
    queries = _values(cfg.model, _QUERIES)
    limits = [*_values(_last_stage(cfg), _DETECTIONS), *queries]
    if dataset.coding or most <= min([*limits, _METRIC_LIMIT]):
        return
    limit = min([wanted, *queries]) if is_trained else wanted
    is_given = any(
        key.endswith((*_DETECTIONS, *_QUERIES)) and ".rpn." not in key for key in options
    )
    if most > min(limits, default=most) and not is_given:
        _raise([cfg.model] * (not is_trained), _QUERIES, limit)
        _raise([_last_stage(cfg), cfg.get("tta_model")], _DETECTIONS, limit)
        stages = [cfg.model.get("train_cfg"), cfg.model.get("test_cfg")]
        proposing = [stage.get(key) for stage in stages if stage for key in ("rpn", "rpn_proposal")]
        _raise(proposing, _DETECTIONS, _PROPOSALS_PER_DETECTION * limit)
        _raise(stages, ("nms_pre",), _PROPOSALS_PER_DETECTION * limit)
    limit = min(_values(_last_stage(cfg), _DETECTIONS) or _values(cfg.model, _QUERIES) or [limit])
    for evaluator in nested_dicts([cfg.get("val_evaluator"), cfg.get("test_evaluator")]):
        if kind(evaluator) == "CocoMetric" and most > _METRIC_LIMIT:
            evaluator.update(type="mmswin.CocoMetric", proposal_nums=(100, 300, max(1000, limit)))
    story = f"up to {most:,} in an image, so the model gives and the AP counts up to {limit:,}"
    dataset.findings.decide("Objects", story if limit >= most else f"{story}, and misses some")


def repeat(cfg: Config, trained: Any) -> None:
    """Give a recipe the limits of the model that was adapted from it."""
    model = trained["model"]
    for keys, ours, theirs in (
        (_QUERIES, cfg.model, model),
        ((*_DETECTIONS, "nms_pre"), cfg.model.get("test_cfg"), model.get("test_cfg")),
    ):
        for key in keys:
            holders, values = _holders(ours, key), _values(theirs, [key])
            for holder, value in zip(holders, values, strict=False):
                holder[key] = (
                    max(holder[key], value) if len(holders) == len(values) else holder[key]
                )


def _last_stage(cfg: Config) -> Settings:
    stages = cfg.model.get("test_cfg") or {}
    return stages.get("rcnn") or stages


def _holders(settings: Any, key: str) -> list[Settings]:
    """A limit of -1 is none."""
    return [each for each in nested_dicts(settings) if type(each.get(key)) is int and each[key] > 0]


def _values(settings: Any, keys: Sequence[str]) -> list[int]:
    return [holder[key] for key in keys for holder in _holders(settings, key)]


def _raise(settings: Any, keys: Sequence[str], least: int) -> None:
    for key in keys:
        for holder in _holders(settings, key):
            holder[key] = max(holder[key], least)
