"""Exporting the model of a config and a checkpoint."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.export.description import normalisation
from mmswin.export.job import Exported, export_onnx
from mmswin.inference.predictor import Predictor
from mmswin.settings import kind, nested_dicts
from mmswin.wording import warn

_BLUE_FIRST = ("LoadImageFromFile", "LoadImageFromNDArray", "LoadImage")


def export(
    cfg: Config, checkpoint: str, out: Path, size: tuple[int, int] | None, backbone_only: bool
) -> Exported:
    datasets = nested_dicts(cfg.get("test_dataloader"))
    pipeline: list[Any] = next((each["pipeline"] for each in datasets if "pipeline" in each), [])
    steps = [step for step in pipeline if _prepares_pixels(step)]
    first = steps[0] if steps else {}
    if not any(word in kind(first) for word in ("Load", "Read")):
        # CIFAR holds its own arrays. A predictor needs a reader, though no file is read here.
        pipeline.insert(0, {"type": "LoadImageFromFile"})
    predictor = Predictor(cfg, checkpoint, "cpu")
    model = predictor.model
    loads_bgr = kind(first) in _BLUE_FIRST and first.get("imdecode_backend") != "tifffile"
    metadata = {
        "pipeline": steps,
        **{key: first[key] for key in ("bands", "value_range") if first.get(key)},
        **normalisation(model, loads_bgr),
    }
    if backbone_only:
        return export_onnx(model.backbone, out, size=size, metadata=metadata)
    if predictor.classes:
        metadata["classes"] = predictor.classes
    else:
        warn("Neither the checkpoint nor the config names the classes, so the file does not.")
    exported = export_onnx(model, out, size=size, metadata=metadata)
    if "slide" in exported.metadata:
        warn(
            "The config tests with sliding windows, and the file takes each input whole. For the "
            "same result, feed it the crops that its metadata's `slide` gives, and average them."
        )
    return exported


def preparation(metadata: Mapping[str, Any]) -> Iterator[str]:
    """What the file's user must do to an image, in words."""
    if "bands" in metadata:
        yield f"Take the bands {list(metadata['bands'])}, counted from 1."
    if "value_range" in metadata:
        span = json.dumps(metadata["value_range"])
        yield f"If it has more than 8 bits, scale {span} to [0, 255]."
    for step in metadata["pipeline"]:
        if "Load" not in kind(step):
            settings = ", ".join(f"{key}={value}" for key, value in step.items() if key != "type")
            yield f"Apply {kind(step)}({settings})."
    if "mean" in metadata:
        order, mean, std = (metadata[key] for key in ("channel_order", "mean", "std"))
        yield f"With the channels {order}, compute (pixel - {mean}) / {std}."


def _prepares_pixels(step: dict[str, Any]) -> bool:
    return not any(word in str(step["type"]) for word in ("Annotations", "Pack"))
