"""What a fine-tuning recipe takes from the data: image size, crop, sampling and length."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmengine.config import Config

from mmswin.config import parts, total_batch
from mmswin.config.adaptation import crops, sizes
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data import scale
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.options import Task
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import listed

KEY = "fit_to_data"  # by which a config asks for all this
NAMES = {
    Task.DETECTION: "cascade-mask-rcnn_swin-t_fpn_finetune",
    Task.SEGMENTATION: "upernet_swin-t_finetune",
    Task.CLASSIFICATION: "swin-t_finetune",
}

_SIDE = 224  # of the images that the weights were pretrained on
_LARGEST_CROP = 448
_TYPICAL_OBJECT, _SMALL_OBJECT, _THIN_REGION = 48, 24, 8  # pixels that the model should see
_MOST_ENLARGED, _LARGEST_DETECTED = 2, 4096**2  # a detector tests each image whole
_RARE = 0.1  # the share of images below which a class's images are repeated
_LEAST_EPOCHS, _LEAST_STEPS = 2, 100
_LARGEST_WHOLE, _SLIDE = 2048**2, {"mode": "slide", "crop_size": (1024, 1024), "stride": (896, 896)}


def fit_sizes(cfg: Config, dataset: Dataset) -> None:
    """Show images as small as their labels allow, since time goes with the pixels."""
    width, height = sizes.median_size(dataset)
    if dataset.task == Task.CLASSIFICATION:
        crops.set_crop(cfg, _SIDE // 2 if max(width, height) <= _SIDE // 2 else _SIDE)
        return
    measured = scale.measure(dataset)
    most = min(_MOST_ENLARGED, max(1, math.sqrt(_LARGEST_DETECTED / (width * height))))
    if dataset.task == Task.DETECTION:
        enough = max(_TYPICAL_OBJECT / measured.typical, _SMALL_OBJECT / measured.small)
        # Enlarging adds no detail, and is worth its cost only where most objects are tiny.
        factor = min(enough, max(1, _SMALL_OBJECT / measured.typical), most)
    else:
        factor = min(_THIN_REGION / measured.small, 1)
    factor = max(factor, min(_SIDE / min(width, height), _MOST_ENLARGED))
    if measured.is_in_pixels:
        _resize_by(cfg, round(float(factor), 2))  # mmcv refuses an int
    else:  # up to twice as long as a typical image, the short side decides
        box = 2 * round(factor * max(width, height)), round(factor * min(width, height))
        for step in parts.steps(cfg, "Resize", "RandomResize"):
            step["scale"] = box
    needed = max(_SIDE, factor * measured.extent) if dataset.task == Task.DETECTION else _SIDE
    crops.set_crop(
        cfg, 32 * math.ceil(min(needed, _LARGEST_CROP, factor * max(width, height)) / 32)
    )


def fit_large_images(cfg: Config, dataset: Dataset) -> None:
    """Training sees crops, so one image that is too large would end the run in its validation."""
    tested = (sizes.tested_size(cfg, size) for size in {s.header[:2] for s in dataset.samples})
    width, height = max(tested, key=lambda size: (math.prod(size), size))
    story = f"up to {width}x{height}"
    if dataset.task == Task.SEGMENTATION and width * height > _LARGEST_WHOLE:
        cfg.model.test_cfg = dict(_SLIDE)
        dataset.findings.decide("Large images", f"{story}, so they are tested in sliding windows")
    elif dataset.task == Task.DETECTION and width * height > _LARGEST_DETECTED:
        dataset.findings.decide(
            "Large images",
            f"{story}, and validation takes each whole. If memory is short, cut them into tiles, "
            "or lower --zoom",
        )


def _resize_by(cfg: Config, factor: float) -> None:
    def resize(times: float) -> Settings:
        return {"type": "Resize", "scale_factor": round(factor * times, 3), "keep_ratio": True}

    for step in parts.steps(cfg, "Resize", "RandomResize"):
        low, high = step.get("ratio_range", (1, 1))
        step.clear()
        if low == high:
            step.update(resize(1))
        else:  # mmcv has no random factor
            choices = [[resize(low * (high / low) ** (n / 4))] for n in range(5)]
            step.update(type="RandomChoice", transforms=choices)


def repeat_rare_classes(cfg: Config, dataset: Dataset, samples: Sequence[Sample]) -> None:
    """LVIS's repeat factors. ``BalancedCrop`` then finds the class within an image."""
    counts = Counter(name for sample in samples for name in sample.amounts())
    # With many classes every one is in few images, and none is rarer than the others.
    share = min(_RARE, max(counts.values()) / len(samples) / 2)
    rare = [name for name in dataset.classes if 0 < counts[name] < share * len(samples)]
    loader = cfg.train_dataloader
    if rare and "dataset" not in loader.dataset:
        wrapper = {"type": "ClassBalancedDataset", "oversample_thr": round(share, 5)}
        loader.dataset = {**wrapper, "dataset": loader.dataset}
        dataset.findings.decide("Rare classes", f"images with {listed(rare)} are shown more often")


def with_length(
    cfg: Config, dataset: Dataset, samples: Sequence[Sample], options: AdaptOptions, effort: float
) -> AdaptOptions:
    """Unless it is given, the length is ``effort`` images times the cube root of the labels."""
    if options.steps or options.epochs:
        return options
    labels: float = len(samples)
    if dataset.task == Task.DETECTION:
        labels = sum(len(sample.instances) for sample in samples)
    elif dataset.task == Task.SEGMENTATION:  # each crop's worth of pixels counts as one
        areas = (math.prod(sizes.tested_size(cfg, sample.header[:2])) for sample in samples)
        labels = sum(areas) / _SIDE**2
    images = max(effort * labels ** (1 / 3), _LEAST_EPOCHS * len(samples))
    steps = 10 * math.ceil(images / total_batch.step_batch(cfg, options.batch_size) / 10)
    return replace(options, steps=max(steps, _LEAST_STEPS * total_batch.steps_per_update(cfg)))


def repeat(cfg: Config, trained: Any) -> None:
    """Give a recipe the test size of the model that was adapted from it."""
    ours, theirs = (
        [step for step in nested_dicts(parts.test_pipeline(each)) if kind(step) == "Resize"]
        for each in (cfg, trained)
    )
    for step, other in zip(ours, theirs, strict=False):
        step.pop("scale", None)
        step.update({key: other[key] for key in ("scale", "scale_factor") if key in other})
    if (trained["model"].get("test_cfg") or {}).get("mode") == "slide":
        cfg.model.test_cfg.mode = "slide"
