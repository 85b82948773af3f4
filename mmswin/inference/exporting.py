"""Exporting a trained model, with what its checkpoint says of images and classes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmswin.config import parts
from mmswin.data.bands import AUTO
from mmswin.errors import ArgumentError
from mmswin.export.description import normalisation
from mmswin.export.end_to_end import Preparation
from mmswin.export.job import Exported, export_end_to_end, export_onnx
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.sources import one_image
from mmswin.runs.trained import TrainedModel
from mmswin.settings import Settings, kind
from mmswin.wording import warn

_BLUE_FIRST = ("LoadImageFromFile", "LoadImageFromNDArray", "LoadImage")
_DEFAULT_FILE = Path("model.onnx")


def default_file() -> Path:
    if _DEFAULT_FILE.is_file():
        with _DEFAULT_FILE.open("rb") as file:
            if b"mmswin" not in file.read(16):  # where ONNX names the producer
                raise ArgumentError(
                    f"{_DEFAULT_FILE} exists, and mmswin did not write it. Name the file to write."
                )
    return _DEFAULT_FILE


def export(
    trained: TrainedModel, out: Path, size: int | Sequence[int] | None, backbone_only: bool
) -> Exported:
    """A file that takes a batch of normalised images."""
    steps = _pixel_steps(trained)
    first = steps[0] if steps else {}
    loads_bgr = kind(first) in _BLUE_FIRST and first.get("imdecode_backend") != "tifffile"
    metadata = {
        "pipeline": steps,
        **{
            key: first[key]
            for key in ("bands", "value_range")
            if first.get(key) not in (None, AUTO)
        },
        **normalisation(trained.module, loads_bgr),
    }
    if backbone_only:
        return export_onnx(trained.module.backbone, out, size=size, metadata=metadata)
    if trained.classes:
        metadata["classes"] = list(trained.classes)
    else:
        warn("Neither the checkpoint nor the config names the classes, so the file does not.")
    exported = export_onnx(trained.module, out, size=size, metadata=metadata)
    if "slide" in exported.metadata:
        warn(
            "The config tests with sliding windows, and the file takes each input whole. For the "
            "same result, feed it the crops that its metadata's `slide` gives, and average them."
        )
    return exported


def export_whole(trained: TrainedModel, out: Path, score_thr: float) -> Exported:
    """A file that takes an 8-bit RGB image, and gives what ``predict`` does without tiles."""
    pipeline = Predictor(trained, PredictOptions(score_thr)).pipeline
    steps = _pixel_steps(trained)
    if kind(steps[0]) not in _BLUE_FIRST:
        raise ArgumentError(f"--end-to-end cannot repeat what {kind(steps[0])} does. Leave it out.")

    def prepare(pixels: Any) -> dict[str, Any]:
        image = one_image(pixels)
        return pipeline.prepare(pipeline.read(image)[0], image.origin, None)

    preparation = Preparation(steps, prepare, score_thr)
    return export_end_to_end(trained.module, out, preparation, {"classes": list(trained.classes)})


def instructions(metadata: Mapping[str, Any]) -> Iterator[str]:
    """What the file's user must do to an image, in words."""
    if metadata.get("end_to_end"):
        yield "Give it as 8-bit RGB, [height, width, 3]. The file does the rest."
    if "bands" in metadata:
        yield f"Take the bands {list(metadata['bands'])}, counted from 1."
    if "value_range" in metadata:
        span = json.dumps(metadata["value_range"])
        yield f"If it has more than 8 bits, scale {span} to [0, 255]."
    for step in metadata.get("pipeline", ()):
        if "Load" not in kind(step):
            settings = ", ".join(f"{key}={value}" for key, value in step.items() if key != "type")
            yield f"Apply {kind(step)}({settings})."
    if "mean" in metadata:
        order, mean, std = (metadata[key] for key in ("channel_order", "mean", "std"))
        yield f"With the channels {order}, compute (pixel - {mean}) / {std}."


def _pixel_steps(trained: TrainedModel) -> list[Settings]:
    steps = parts.test_pipeline(trained.cfg)
    return [s for s in steps if not any(word in kind(s) for word in ("Annotations", "Pack"))]
