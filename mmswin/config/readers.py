"""Giving a config's pipelines the readers of images and labels that all commands share."""

from collections.abc import Mapping
from typing import Any

from mmswin.config import parts
from mmswin.data.bands import AUTO
from mmswin.data.masks import IGNORED_LABEL
from mmswin.settings import Settings, kind, nested, nested_dicts

OURS, STOCK = "mmswin.LoadImage", "LoadImageFromFile"
_VISIBLE = "mmswin.LoadVisibleAnnotations"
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


def ignore_gaps(cfg: Any) -> None:
    """Make the toolboxes' own loaders of labels ignore what lies where an image has no data."""
    if cfg.get("default_scope") not in ("mmdet", "mmseg"):
        return
    for split in parts.SPLITS:
        is_train = split == "train"
        holders = [cfg.get(f"{split}_dataloader"), is_train and cfg.get("custom_hooks")]
        judges = nested_dicts(cfg.get("model" if is_train else f"{split}_evaluator"))
        ignored = next(
            (each["ignore_index"] for each in judges if each.get("ignore_index") is not None),
            IGNORED_LABEL,
        )
        for steps in [each for each in nested(holders) if isinstance(each, list)]:
            for index, step in enumerate(steps):
                if isinstance(step, dict) and kind(step) == "LoadAnnotations":
                    steps[index] = {"type": _VISIBLE, "loader": step, "ignore_index": ignored}


def _pipelines(cfg: Any) -> list[list[Settings]]:
    return [each for each in (parts.test_pipeline(cfg), cfg.get("tta_pipeline")) if each]
