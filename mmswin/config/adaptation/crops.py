"""``--crop``: the size of what a model trains on."""

from typing import Any

from mmengine.config import Config

from mmswin.config import parts
from mmswin.config.adaptation import sizes
from mmswin.errors import ArgumentError
from mmswin.settings import kind, nested_dicts

_CROP = "mmswin.BalancedCrop"
_WINDOW_KEYS = ("crop_size", "stride")
# A classifier's steps, with the setting that gives their size.
_CLASSIFIER_SIZES = {
    **dict.fromkeys(("Resize", "ResizeEdge", "RandomResizedCrop"), "scale"),
    **dict.fromkeys(("CenterCrop", "RandomCrop"), "crop_size"),
    "EfficientNetRandomCrop": "scale",
    "EfficientNetCenterCrop": "crop_size",
}


def set_crop(cfg: Config, side: int) -> None:
    """A classifier is tested at that size too, and a segmentor's sliding windows take it."""
    if cfg.get("default_scope") == "mmpretrain":
        _resize_classifier(cfg, side)
        return
    pipeline, size = _outer_pipeline(cfg), (side, side)
    # Where a resize follows a crop, that crop is an augmentation and decides no size.
    resizes = [i for i, step in enumerate(pipeline) if any(map(sizes.resizes, nested_dicts(step)))]
    start = resizes[-1] + 1 if resizes else max(len(pipeline) - 1, 0)
    own = [step for step in pipeline[start:] if kind(step) in ("RandomCrop", "BalancedCrop")]
    for step in own:
        step["crop_size"] = size
        step.pop("crop_type", None)
    if not own:
        pipeline.insert(start, {"type": _CROP, "crop_size": size})
    for step in pipeline[start:]:
        if kind(step) == "Pad" and step.get("size"):
            step["size"] = size
    if (padding := parts.preprocessor(cfg) or {}).get("size"):
        padding["size"] = size
    if windows := _windows(cfg):  # which keep their overlap
        pairs = zip(windows["stride"], windows["crop_size"], strict=True)
        windows["stride"] = tuple(max(1, round(side * step / own)) for step, own in pairs)
        windows["crop_size"] = size


def repeat_windows(cfg: Config, trained: Any) -> None:
    """Give a segmentor the sliding windows of the model that was adapted from it."""
    if (ours := _windows(cfg)) and (theirs := _windows(trained)):
        ours.update({key: tuple(theirs[key]) for key in _WINDOW_KEYS})


def _windows(cfg: Any) -> Any:
    """A segmentor's ``test_cfg``, if it has what ``--slide`` needs."""
    settings = cfg["model"].get("test_cfg") or {}
    return settings if all(settings.get(key) for key in _WINDOW_KEYS) else None


def describe(cfg: Config) -> str | None:
    """The side that ``set_crop`` would change; None for a model that trains on whole images."""
    if cfg.get("default_scope") == "mmpretrain":
        side = _classifier_side(cfg)
        return side and f"images become {side}x{side}"
    *_, last = [None, *(step for step in _outer_pipeline(cfg) if "crop_size" in step)]
    size = last and last["crop_size"]
    return f"trains on crops of {size[1]}x{size[0]}" if isinstance(size, list | tuple) else None


def _outer_pipeline(cfg: Config) -> list[Any]:
    """The one that runs last: a wrapper's, if it mixes images."""
    return next(
        each["pipeline"] for each in nested_dicts(cfg.train_dataloader) if "pipeline" in each
    )


def _classifier_side(cfg: Config) -> Any:
    steps = [step for step in parts.test_pipeline(cfg) if kind(step) in _CLASSIFIER_SIZES]
    size = steps[-1].get(_CLASSIFIER_SIZES[kind(steps[-1])]) if steps else None
    return max(size) if isinstance(size, list | tuple) else size


def _resize_classifier(cfg: Config, side: int) -> None:
    if not (before := _classifier_side(cfg)):
        raise ArgumentError(f"--crop needs a test pipeline that resizes. {cfg.filename} has none.")
    for step in parts.steps(cfg, *_CLASSIFIER_SIZES):
        key = _CLASSIFIER_SIZES[kind(step)]
        step[key] = sizes.times(step[key], side / before)
    if "img_size" in cfg.model.backbone:
        cfg.model.backbone.img_size = side
