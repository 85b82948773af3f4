"""Fitting how images enter a model: their loader, channels and normalisation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mmengine.config import Config

from mmswin.config import parts
from mmswin.config.adaptation.options import AdaptOptions, Normalize
from mmswin.data import levels
from mmswin.data.bands import BandReader
from mmswin.data.dataset import Dataset
from mmswin.data.images import Header
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import counted, listed

_OURS, _STOCK = "mmswin.LoadImage", "LoadImageFromFile"
_READER_ARGUMENTS = ("channels", "bands", "value_range", "to_float32")
# They work on three channels of 8 bits, and fail on or clip anything else.
_COLOUR_STEPS = (
    *("PhotoMetricDistortion", "ColorJitter", "RandAugment", "Lighting", "RandomErasing", "Albu"),
    *("Albumentations", "YOLOXHSVRandomAug", "CLAHE", "AdjustGamma", "RandomGrayscale", "Solarize"),
    *("Equalize", "AutoContrast", "Posterize", "ColorTransform", "Contrast", "Brightness"),
    *("Sharpness", "GaussianBlur", "Cutout", "CutOut", "RandomCutOut"),
)


class Inputs(NamedTuple):
    """``reader`` has ``BandReader``'s arguments, or is None for the stock loader."""

    reader: dict[str, Any] | None
    mean: Sequence[float] | None = None  # None keeps the config's
    std: Sequence[float] | None = None

    @property
    def channels(self) -> int:
        return BandReader(**self.reader or {}).channels


def stock_loader_reads(dataset: Dataset) -> bool:
    def is_plain(header: Header) -> bool:
        is_upright = header.orientation == 1 or header.format == "JPEG"
        return header.format in ("JPEG", "PNG", "BMP") and is_upright and not header.is_deep

    return not dataset.bands and all(is_plain(sample.header) for sample in dataset.samples)


def decide_inputs(cfg: Config, dataset: Dataset, options: AdaptOptions) -> Inputs:
    takes_grey = cfg.model.backbone.get("in_channels") == 1 and not dataset.bands
    channels = 1 if takes_grey and dataset.channels == 3 else dataset.channels
    arguments: dict[str, Any] = (
        {"bands": dataset.bands} if dataset.bands else {"channels": channels}
    )
    story = [
        f"bands {listed(dataset.bands, 16)}" if dataset.bands else counted(channels, "channel")
    ]
    if channels == 3 and not dataset.bands and any(s.header.bands == 1 for s in dataset.samples):
        story[0] += ", with grey repeated"
    story[0] += " (--bands)"
    span = levels.value_range(dataset, BandReader(**arguments))
    if span:
        span = options.range_ends() or span
        arguments |= {"value_range": span, "to_float32": True}
        values = "{:g} to {:g}".format(*span) if isinstance(span, tuple) else "each band's range"
        story.append(f"{values} scaled to 0-255 (--value-range)")
    elif options.value_range:
        raise ArgumentError("--value-range is for images of more than 8 bits, and these have 8.")
    inputs = Inputs(None if channels == 3 and stock_loader_reads(dataset) else arguments)

    own = (parts.preprocessor(cfg) or {}).get("mean")
    can_keep = own is None or len(own) in (1, channels)
    is_unusual = bool(span) or channels != 3 or "value_range" in (inputs_of(cfg).reader or {})
    if options.normalize == Normalize.CONFIG and not can_keep:
        raise ArgumentError(
            f"--normalize config: its mean is for {len(own or ())} channels, not {channels}."
        )
    if options.normalize == Normalize.DATA or (
        not options.normalize and (is_unusual or not can_keep)
    ):
        mean, std = levels.mean_and_std(dataset, BandReader(**arguments))
        if cfg.default_scope == "mmdet" and channels != 3:  # which takes one value, or three
            mean, std = mean.mean(keepdims=True), (std**2 + mean.var()).mean(keepdims=True) ** 0.5
        inputs = inputs._replace(mean=mean.round(2).tolist(), std=std.round(2).tolist())
        story.append("mean and std measured on the training images (--normalize)")
    else:
        story.append("the config's mean and std (--normalize)")
    dataset.findings.decide("Input", "; ".join(story))
    return inputs


def inputs_of(cfg: Any) -> Inputs:
    """Those that a config has now."""
    loader = next((each for split, each in parts.loaders(cfg) if split == "test"), None)
    first = parts.innermost_dataset(loader)["pipeline"][0] if loader else {}
    reader = {key: first[key] for key in _READER_ARGUMENTS if key in first}
    normalising = parts.preprocessor(cfg) or {}
    return Inputs(
        reader if first.get("type") == _OURS else None,
        normalising.get("mean"),
        normalising.get("std"),
    )


def set_inputs(cfg: Config, inputs: Inputs) -> list[str]:
    """Returns the augmentations that had to go."""
    had_loader = True
    for pipeline in parts.loading_pipelines(cfg):
        first = pipeline[0]
        had_loader = kind(first).startswith("Load") and "Image" in kind(first)
        loader: Settings = {"type": _OURS, **inputs.reader} if inputs.reader else {"type": _STOCK}
        if had_loader and first.get("to_float32"):  # a later step may need floats
            loader["to_float32"] = True
        pipeline[:had_loader] = [loader]

    if inputs.channels != cfg.model.backbone.get("in_channels", 3):
        cfg.model.backbone.in_channels = inputs.channels
    if inputs.mean is not None and parts.preprocessor(cfg) is None:
        cfg.data_preprocessor = {}
    normalising = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor", {})
    if inputs.mean is not None:
        normalising.update(mean=inputs.mean, std=inputs.std)
    if inputs.mean is not None or inputs.channels != 3 or not had_loader:
        # The mean is in the file's order, as are the arrays of data sets that need no loader.
        normalising["to_rgb" if cfg.default_scope == "mmpretrain" else "bgr_to_rgb"] = (
            inputs.channels == 3
        )

    if inputs.channels == 3 and not (inputs.reader or {}).get("to_float32"):
        return []
    for step in nested_dicts(parts.all_pipelines(cfg)):
        if step.get("backend") == "pillow":
            step["backend"] = "cv2"
    # mmdet's AutoAugment usually holds resizes, and mmpretrain's never.
    unwanted = _COLOUR_STEPS + ("AutoAugment",) * (cfg.default_scope == "mmpretrain")
    removed = parts.remove_steps(parts.all_pipelines(cfg), lambda s: kind(s) in unwanted)
    return list(dict.fromkeys(removed))
