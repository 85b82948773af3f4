"""A config for a Swin classifier from timm, Transformers, torchvision or its authors."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from mmswin.checkpoint import folders
from mmswin.checkpoint.detect import NoSwinError, SwinWeights, find_swin
from mmswin.checkpoint.download import UnavailableError
from mmswin.checkpoint.files import read_json
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.settings import backbone_arguments, trained_windows
from mmswin.config import toolboxes
from mmswin.config.described import NO_DATA, as_config
from mmswin.config.text import ReadableConfig
from mmswin.data import imagenet
from mmswin.settings import Settings

_PROCESSOR_FILE = "preprocessor_config.json"
# By version, width and blocks: the crop, and the shorter side before it.
_TORCHVISION_SIZES = {
    (1, 96, 12): (224, 232),
    (1, 96, 24): (224, 246),
    (1, 128, 24): (224, 238),
    (2, 96, 12): (256, 260),
    (2, 96, 24): (256, 260),
    (2, 128, 24): (256, 272),
}
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Preparation(NamedTuple):
    side: int
    resized: int | None  # the shorter side before a centre crop; None squeezes the whole image
    interpolation: str = "bicubic"
    mean: Any = _MEAN
    std: Any = _STD


def classifier_config(checkpoint: Checkpoint) -> ReadableConfig | None:
    """It prepares images as the checkpoint's own library does. None for any other checkpoint."""
    try:
        weights = find_swin(checkpoint)
    except NoSwinError:
        return None
    if "head.weight" not in weights.head:
        return None
    toolboxes.require("mmpretrain")
    count, width = weights.head["head.weight"].shape
    last = len(weights.architecture.depths) - 1
    backbone = {
        "type": "mmswin.SwinTransformer" + "V2" * (weights.architecture.version == 2),
        **backbone_arguments(weights, {}),
        "out_indices": (last,),
    }
    how = _preparation(weights)
    dataset = {
        "type": NO_DATA,
        "metainfo": {"classes": _class_names(checkpoint.config, count)},
        "pipeline": [{"type": "LoadImageFromFile"}, *_resizing(how), {"type": "PackInputs"}],
    }
    settings = {
        "default_scope": "mmpretrain",
        "model": {
            "type": "ImageClassifier",
            "backbone": backbone,
            "neck": {"type": "GlobalAveragePooling"},
            "head": {"type": "LinearClsHead", "num_classes": count, "in_channels": width},
        },
        "data_preprocessor": {
            "mean": [round(255 * value, 4) for value in how.mean],
            "std": [round(255 * value, 4) for value in how.std],
            "to_rgb": True,
        },
        "test_dataloader": {
            "batch_size": 16,
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "dataset": dataset,
        },
        "test_evaluator": {"type": "Accuracy", "topk": (1, 5)},
        "test_cfg": {"type": "TestLoop"},
    }
    return as_config(settings, checkpoint.name)


def _resizing(how: _Preparation) -> list[Settings]:
    method = {"backend": "pillow", "interpolation": how.interpolation}
    if how.resized is None:
        return [{"type": "Resize", "scale": (how.side, how.side), **method}]
    crop = {"type": "CenterCrop", "crop_size": how.side}
    return [{"type": "ResizeEdge", "scale": how.resized, **method}, crop]


def _preparation(weights: SwinWeights) -> _Preparation:
    config = weights.checkpoint.config
    if timm := config.get("pretrained_cfg"):
        side = timm["input_size"][-1]
        resized = None if timm.get("crop_mode") == "squash" else math.floor(side / timm["crop_pct"])
        return _Preparation(side, resized, timm["interpolation"], timm["mean"], timm["std"])
    if "model_type" in config and (processor := _processor(weights.checkpoint)):
        size = processor["size"]
        return _Preparation(
            size["height"] if isinstance(size, Mapping) else size,
            None,
            Image.Resampling(processor.get("resample", Image.Resampling.BILINEAR)).name.lower(),
            processor.get("image_mean", _MEAN),
            processor.get("image_std", _STD),
        )
    # The authors' models end in one window, and from 384 pixels on they test without a crop.
    stride = weights.architecture.patch_size[0] << len(weights.architecture.depths) - 1
    side = config.get("image_size") or stride * (trained_windows(weights) or (7,))[-1]
    if weights.layout.library == "torchvision":
        shape = weights.architecture.version, weights.architecture.embed_dims
        if sizes := _TORCHVISION_SIZES.get((*shape, sum(weights.architecture.depths))):
            return _Preparation(*sizes)
    return _Preparation(side, int(side / 0.875) if side < 384 else None)


def _processor(checkpoint: Checkpoint) -> Settings | None:
    beside = checkpoint.files[0].with_name(_PROCESSOR_FILE)
    if not Path(checkpoint.name).expanduser().exists():
        try:
            (beside,) = folders.on_hub(f"{checkpoint.name}/{_PROCESSOR_FILE}").weights
        except UnavailableError as error:
            if error.__cause__:  # the Hub may have one, and a guess would change the results
                raise
    return read_json(beside) if beside.is_file() else None


def _class_names(config: Mapping[str, Any], count: int) -> tuple[str, ...]:
    by_label = config.get("id2label") or {}
    names = config.get("label_names") or [by_label.get(str(label)) for label in range(count)]
    if len(names) == count and all(names):
        return tuple(map(str, names))
    if count == 1000:
        return tuple(name.split(",")[0] for name in imagenet.names_1k())
    return imagenet.ids_22k() if count == 21841 else tuple(map(str, range(count)))
