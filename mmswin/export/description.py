"""The file's metadata: how to prepare its input, and how to read its outputs."""

import json
from collections.abc import Mapping
from typing import Any

from torch import nn

import mmswin
from mmswin.export.graphs import Graph

# Whether the channels are reversed, in mmengine's and mmdet's, mmseg's and mmpretrain's words.
_REVERSES = ("_channel_conversion", "channel_conversion", "to_rgb")
_NORMALISED = (
    "The input is float32 [batch, channels, height, width]. Prepare it as in training: take the "
    "metadata's bands and scale its value_range to 0-255, if it has them; resize as its pipeline "
    "says, put the channels in channel_order, and compute (pixel - mean) / std. Do not pad it. The "
    "metadata's values are JSON."
)
_END_TO_END = (
    "The input is one 8-bit RGB image, [height, width, 3], of any size. The outputs are in its "
    "pixels, and labels count the metadata's classes from 0. The metadata's values are JSON."
)


def describe(graph: Graph) -> dict[str, Any]:
    """What the model itself knows. A bare backbone knows nothing of its preprocessing."""
    model = graph.model
    described = {"task": graph.task, **normalisation(model)}
    # The toolboxes' init_model and get_model put it there.
    meta = getattr(model, "dataset_meta", None) or getattr(model, "_dataset_meta", None) or {}
    if meta.get("classes") is not None:
        described["classes"] = [str(name) for name in meta["classes"]]
    return described | graph.describe()


def normalisation(model: nn.Module, loads_bgr: bool = True) -> dict[str, Any]:
    """What the model's data preprocessor does to pixels. mmcv reads colour images blue first."""
    preprocessor = getattr(model, "data_preprocessor", None)
    reverses = [getattr(preprocessor, name) for name in _REVERSES if hasattr(preprocessor, name)]
    if not reverses:
        return {}
    is_colour = in_channels(model) == 3  # the toolboxes reverse no other number of channels
    orders = ("BGR", "RGB") if loads_bgr and is_colour else ("as loaded", "reversed")
    described: dict[str, Any] = {"channel_order": orders[is_colour and bool(reverses[0])]}
    for name, neutral in (("mean", 0.0), ("std", 1.0)):
        values = getattr(preprocessor, name, None)
        # By way of float32's shortest text, which is the number that the config has.
        numbers = [neutral] if values is None else values.flatten().numpy()
        described[name] = [float(str(number)) for number in numbers]
    return described


def in_channels(model: nn.Module) -> int:
    """Those of the first layer that says."""
    for each in getattr(model, "backbone", model).modules():
        channels = getattr(getattr(each, "design", None), "in_channels", None)
        channels = channels or getattr(each, "in_channels", None)
        if isinstance(channels, int):
            return channels
    return 3


def attach(proto: Any, described: Mapping[str, Any]) -> None:
    """Every value is stored as JSON."""
    proto.producer_name, proto.producer_version = "mmswin", mmswin.__version__
    proto.doc_string = _END_TO_END if described.get("end_to_end") else _NORMALISED
    for key, value in described.items():
        proto.metadata_props.add(key=key, value=json.dumps(value, default=str))
