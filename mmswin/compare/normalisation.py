"""Normalising a model's input as a preset's weights expect."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmswin.compare.refusal import CannotSwapError
from mmswin.config import parts
from mmswin.settings import kind, nested_dicts

# Other weights' conventions for RGB, which no measurement gives.
_FLAT_MEANS = ({0}, {127.5}, {128})


def fit_normalisation(cfg: Config, wanted: Mapping[str, Any]) -> list[str]:
    """Change the data preprocessor of a config for three channels. Returns notes."""
    outer = parts.preprocessor(cfg) or {}
    own = outer.get("data_preprocessor") or outer  # semi-supervised training wraps it
    steps = nested_dicts(cfg.get("train_dataloader"))
    if not own or any(kind(step) == "Normalize" for step in steps):
        raise CannotSwapError("it does not leave normalising images to model.data_preprocessor")
    if all(_plain(own.get(key)) == _plain(value) for key, value in wanted.items()):
        return []
    is_rgb = own.get("bgr_to_rgb") and set(own.get("mean") or [0]) not in _FLAT_MEANS
    is_scaled = set(own.get("std") or [1]) != {1}  # SSD's weights take pixels only centred
    if parts.RECORD in cfg and is_rgb and is_scaled:
        return ["The mean and std stay those that `--data` chose."]
    own.pop("rgb_to_bgr", None)
    own.update(copy.deepcopy(dict(wanted)))
    return ["The mean, std and channel order are now those of the preset."]


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
