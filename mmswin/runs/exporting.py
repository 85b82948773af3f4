"""Exporting the model of a config and a checkpoint."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.export.description import normalisation
from mmswin.export.job import Exported, export_onnx
from mmswin.runs.prediction.predictor import Predictor
from mmswin.runs.settings import warn


def export(
    cfg: Config, checkpoint: str, out: Path, size: tuple[int, int] | None, backbone_only: bool
) -> Exported:
    predictor = Predictor(cfg, checkpoint, "cpu")
    model = predictor.model
    steps = [step for step in predictor.dataset["pipeline"] if _prepares_pixels(step)]
    # Without a loader, the data set's own arrays go in, and CIFAR's are RGB.
    has_loader = any("Load" in str(step["type"]) for step in steps)
    metadata = {"pipeline": steps, **normalisation(model, loads_bgr=has_loader)}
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


def _prepares_pixels(step: dict[str, Any]) -> bool:
    return not any(word in str(step["type"]) for word in ("Annotations", "Pack"))
