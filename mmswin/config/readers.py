"""Giving a test pipeline the one image reader that predicting and testing share."""

from collections.abc import Mapping
from typing import Any

from mmswin.config import parts
from mmswin.data.bands import AUTO
from mmswin.settings import Settings, kind

OURS, STOCK = "mmswin.LoadImage", "LoadImageFromFile"
# With other values, the stock reader does something that ours does not.
_STOCK_DEFAULTS = {
    "color_type": "color",
    "imdecode_backend": "cv2",
    "ignore_empty": False,
    **dict.fromkeys(("backend_args", "file_client_args")),
}


def own_form(step: Mapping[str, Any]) -> Settings | None:
    """``mmswin.LoadImage`` for what this step reads; None if it is some other reader.

    Without a ``value_range`` from training, a deep image is read at its own full scale.
    """
    if step.get("type") == OURS:
        return {"value_range": AUTO, **step}
    is_usual = all(step.get(key, usual) == usual for key, usual in _STOCK_DEFAULTS.items())
    if kind(step) != STOCK or not is_usual:
        return None
    return {
        "type": OURS,
        "value_range": AUTO,
        **({"to_float32": True} if step.get("to_float32") else {}),
    }


def use_own_reader(cfg: Any, knows_scale: bool) -> None:
    """OpenCV misreads TIFFs of several bands, and darkens images of 12 bits.

    Unless the checkpoint ``knows_scale``, a hand-written ``mmswin.LoadImage`` may rely on its
    default range, and stays as it is.
    """
    for pipeline in _pipelines(cfg):
        if (ours := own_form(pipeline[0])) and (knows_scale or kind(pipeline[0]) == STOCK):
            pipeline[0] = ours


def set_reader(cfg: Any, step: Mapping[str, Any]) -> None:
    for pipeline in _pipelines(cfg):
        pipeline[0] = dict(step)


def _pipelines(cfg: Any) -> list[list[Settings]]:
    return [each for each in (parts.test_pipeline(cfg), cfg.get("tta_pipeline")) if each]
