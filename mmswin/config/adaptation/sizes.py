"""The size at which a model sees images."""

from typing import Any

import numpy as np
from mmengine.config import Config

from mmswin.config import parts
from mmswin.data.dataset import Dataset
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts

_RESIZES = ("Resize", "RandomResize", "RandomChoiceResize", "FixShapeResize", "ResizeShortestEdge")
_SIZE_KEYS = ("scale", "scales", "max_size", "width", "height")


def zoom(cfg: Config, factor: float) -> None:
    """Enlarge what every resize gives. A segmentor's crops stay, and so show more detail."""
    steps = parts.steps(cfg, *_RESIZES)
    if cfg.default_scope == "mmpretrain" or not steps:
        raise ArgumentError("--zoom needs a detector or segmentor whose pipelines resize.")
    keys: tuple[str, ...] = _SIZE_KEYS
    if cfg.default_scope == "mmdet":
        steps, keys = steps + parts.steps(cfg, "RandomCrop", "Pad"), (*keys, "crop_size", "size")
    for step in {id(step): step for step in steps}.values():
        step.update({key: _times(step[key], factor) for key in keys if key in step})


def resized_by(step: Settings, factor: float) -> Settings | None:
    """A resizing step that gives ``factor`` times this one's size; None if this is not one."""
    if kind(step) not in (*_RESIZES, "FixScaleResize"):
        return None
    if sizes := {key: _times(step[key], factor) for key in _SIZE_KEYS if step.get(key)}:
        return {**step, **sizes}
    own = np.multiply(step["scale_factor"], factor).tolist()
    return {**step, "scale_factor": tuple(own) if isinstance(own, list) else own}


def _times(size: Any, factor: float) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(_times(each, factor) for each in size)
    return max(1, round(size * factor)) if isinstance(size, int) else size  # a float is a share


def tested_sizes(cfg: Any) -> list[Any]:
    """What the test pipeline resizes to."""
    loaders = [loader for split, loader in parts.loaders(cfg) if split == "test"]
    steps = [step for step in nested_dicts(loaders) if kind(step) in _RESIZES]
    return [np.ravel(step[key]).tolist() for step in steps for key in _SIZE_KEYS if key in step]


def describe(cfg: Config, dataset: Dataset) -> None:
    """Say what testing makes of a typical image: aerial ones may shrink until nothing is left."""
    width, height = _median_size(dataset)
    for step in parts.innermost_dataset(cfg.test_dataloader)["pipeline"]:
        box = step.get("scale")
        if kind(step) == "Resize" and step.get("keep_ratio") and isinstance(box, list | tuple):
            factor = min(max(box) / max(width, height), min(box) / min(width, height))
            seen = f"{round(width * factor)}x{round(height * factor)}"
            dataset.findings.decide("Size", f"a typical {width}x{height} becomes {seen} (--zoom)")


def give_one_size(cfg: Config, dataset: Dataset) -> None:
    """A classifier made for images of one size, such as CIFAR's, has no step that resizes."""
    tested = nested_dicts(parts.innermost_dataset(cfg.test_dataloader)["pipeline"])
    if any(word in kind(step) for step in tested for word in ("Resize", "EfficientNet")):
        return
    crops = [step["crop_size"] for step in parts.steps(cfg, "RandomCrop", "CenterCrop")]
    side = cfg.model.backbone.get("img_size") or next(iter(crops), None)
    size = (side, side) if isinstance(side, int) else side[::-1] if side else _median_size(dataset)
    for pipeline in parts.loading_pipelines(cfg):
        pipeline.insert(1, {"type": "Resize", "scale": tuple(size)})
    dataset.findings.decide("Size", "images are resized to {}x{}".format(*size))


def _median_size(dataset: Dataset) -> tuple[int, int]:
    sizes = sorted((s.header[:2] for s in dataset.samples), key=lambda size: size[0] * size[1])
    return sizes[(len(sizes) - 1) // 2]
