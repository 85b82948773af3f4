"""The size at which a model sees images."""

from typing import Any

import numpy as np
from mmengine.config import Config

from mmswin.config import parts
from mmswin.data.dataset import Dataset
from mmswin.errors import ArgumentError, DataError
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import shown

_RESIZES = ("Resize", "RandomResize", "RandomChoiceResize", "FixShapeResize", "ResizeShortestEdge")
_SIZE_KEYS = ("scale", "scales", "max_size", "width", "height")


def zoom(cfg: Config, factor: float) -> None:
    """Enlarge what every resize gives. A segmentor's crops stay, and so show more detail."""
    steps = parts.steps(cfg, *_RESIZES)
    if cfg.default_scope == "mmpretrain" or not steps:
        raise ArgumentError("--zoom needs a detector or segmentor whose pipelines resize.")
    for step in steps:
        step.update(resized_by(step, factor) or {})
    framing = parts.steps(cfg, "RandomCrop", "BalancedCrop", "Pad") * (cfg.default_scope == "mmdet")
    for step in framing:
        step.update({key: times(step[key], factor) for key in ("crop_size", "size") if key in step})


def resizes(step: Settings) -> bool:
    return kind(step) in (*_RESIZES, "FixScaleResize")


def resized_by(step: Settings, factor: float) -> Settings | None:
    """A resizing step that gives ``factor`` times this one's size; None if this is not one."""
    if not resizes(step):
        return None
    if sizes := {key: times(step[key], factor) for key in _SIZE_KEYS if step.get(key)}:
        return {**step, **sizes}
    own = np.multiply(step["scale_factor"], factor).tolist()
    return {**step, "scale_factor": tuple(own) if isinstance(own, list) else own}


def times(size: Any, factor: float) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(times(each, factor) for each in size)
    return max(1, round(size * factor)) if isinstance(size, int) else size  # a float is a share


def tested_sizes(cfg: Any) -> list[Any]:
    """What the test pipeline resizes to."""
    loaders = [loader for split, loader in parts.loaders(cfg) if split == "test"]
    steps = [step for step in nested_dicts(loaders) if kind(step) in _RESIZES]
    keys = (*_SIZE_KEYS, "scale_factor")
    return [np.ravel(step[key]).tolist() for step in steps for key in keys if key in step]


def tested_size(cfg: Config, size: tuple[int, int]) -> tuple[int, int]:
    """The width and height that a resize which keeps the shape makes of an image in testing."""
    for step in parts.innermost_dataset(cfg.test_dataloader)["pipeline"]:
        box, factor = step.get("scale"), step.get("scale_factor")
        if isinstance(box, list | tuple):
            factor = min(max(box) / max(size), min(box) / min(size))
        if kind(step) == "Resize" and step.get("keep_ratio") and isinstance(factor, int | float):
            return round(size[0] * factor), round(size[1] * factor)
    return size


def describe(cfg: Config, dataset: Dataset) -> None:
    """Say what testing makes of a typical image: aerial ones may shrink until nothing is left."""
    typical = median_size(dataset)
    if any(kind(step) == "Resize" and step.get("keep_ratio") for step in parts.test_pipeline(cfg)):
        story = "a typical {}x{} becomes {}x{}".format(*typical, *tested_size(cfg, typical))
        dataset.findings.decide("Size", f"{story} (--zoom)")


def require_no_slivers(cfg: Config, dataset: Dataset) -> None:
    """OpenCV would stop the run, without naming the file."""
    for size, file in {sample.header[:2]: sample.file for sample in dataset.samples}.items():
        if min(size) * max(tested_size(cfg, size)) < max(size):
            raise DataError(
                f"{shown(dataset.root / file)} is {size[0]}x{size[1]} pixels, and resizing would "
                "leave less than one on its short side. Remove it, or raise --zoom."
            )


def has_one_size(cfg: Config) -> bool:
    tested = nested_dicts(parts.innermost_dataset(cfg.test_dataloader)["pipeline"])
    return any(word in kind(step) for step in tested for word in ("Resize", "EfficientNet"))


def give_one_size(cfg: Config, dataset: Dataset) -> None:
    """A classifier made for images of one size, such as CIFAR's, has no step that resizes."""
    if has_one_size(cfg):
        return
    crops = [step["crop_size"] for step in parts.steps(cfg, "RandomCrop", "CenterCrop")]
    side = cfg.model.backbone.get("img_size") or next(iter(crops), None)
    size = (side, side) if isinstance(side, int) else side[::-1] if side else median_size(dataset)
    for pipeline in parts.loading_pipelines(cfg):
        pipeline.insert(1, {"type": "Resize", "scale": tuple(size)})
    dataset.findings.decide("Size", "images are resized to {}x{}".format(*size))


def median_size(dataset: Dataset) -> tuple[int, int]:
    sizes = sorted((s.header[:2] for s in dataset.samples), key=lambda size: size[0] * size[1])
    return sizes[(len(sizes) - 1) // 2]
