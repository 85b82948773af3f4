"""What ``mmswin inspect`` says about a checkpoint."""

import os
from collections.abc import Mapping
from typing import Any

from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.settings import infer_arguments, unknown_arguments, window_advice
from mmswin.checkpoint.unpickling import skipped_in
from mmswin.wording import listed

_CLASSIFIER_ARGUMENTS = ("small_map", "pad_after_shift", "shift_size", "norm_indices")


def facts(weights: SwinWeights) -> dict[str, str]:
    """Labelled statements about the file."""
    checkpoint, parameters = weights.checkpoint, weights.parameters | weights.final_norm
    precisions = dict.fromkeys(
        str(each.dtype).removeprefix("torch.") for each in parameters.values()
    )
    if weights.head:
        role = f"classifier of {len(weights.head['head.weight'])} classes"
    else:
        role = "feature pyramid" if weights.is_pyramid else "backbone without a head"
    count = sum(tensor.numel() for tensor in parameters.values())
    beside = [str(key) for key in checkpoint.content]
    is_bare = any("." in key for key in beside)
    stated = {
        "file": checkpoint.name,
        "model": f"{weights.architecture}, {role}",
        "keys": weights.origin,
        "backbone": f"{count:,} parameters, {listed(precisions)}",
        "other modules": weights.name_modules(weights.others),
        "entries": "" if is_bare else listed(beside, 8),
        "not loaded": listed(sorted(skipped_in(checkpoint.content))),
    }
    return {label: text for label, text in stated.items() if text}


def backbone_config(weights: SwinWeights, prefix: str | None = None) -> str:
    """Python for a config file: the backbone that reproduces the checkpoint's model."""
    arguments = infer_arguments(weights, {})
    kind = "mmswin.SwinTransformer" + ("V2" if weights.architecture.version == 2 else "")
    as_classifier = [key for key in _CLASSIFIER_ARGUMENTS if key in arguments]
    advice = f"# To start a detector or segmentor from it, leave out {', '.join(as_classifier)}."
    heading = [advice] if as_classifier and not weights.is_pyramid else []
    if "pretrained_window_sizes" in unknown_arguments(arguments):
        heading += [f"# {line}" for line in window_advice().splitlines()]
    return "\n".join([*heading, config_text(kind, arguments, weights.checkpoint.name, prefix)])


def config_text(kind: str, arguments: Mapping[str, Any], source: str, prefix: str | None) -> str:
    """A backbone of this type that starts from ``source``."""
    unknown = unknown_arguments(arguments)
    init_cfg = {"type": "Pretrained", "checkpoint": source}
    if os.path.exists(source):
        init_cfg["checkpoint"] = os.path.abspath(source)
    if prefix:
        init_cfg["prefix"] = prefix
    lines = [
        f"    {key}=...,  # fill in: the file does not show it"
        if key in unknown
        else f"    {key}={_source(value)},"
        for key, value in {"type": kind, **arguments, "init_cfg": init_cfg}.items()
    ]
    return "\n".join(["backbone = dict(", *lines, ")"])


def _source(value: Any) -> str:
    if isinstance(value, dict) and all(str(key).isidentifier() for key in value):
        return f"dict({', '.join(f'{key}={_source(item)}' for key, item in value.items())})"
    return repr(value)
