"""The transforms behind ``--augment turns``, ``--tta turns`` and ``--tta canonical``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose

from mmswin.equivariant.groups import Element
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.turns import TURNS, turn_boxes, turn_pixels, turn_points, turn_size
from mmswin.errors import ConfigError
from mmswin.registry import TRANSFORMS
from mmswin.settings import Settings, kind

Sample = dict[str, Any]


@TRANSFORMS.register_module()
class RandomTurn:
    """One of the eight quarter turns and flips, of an image with its label maps, boxes and masks.

    It goes right after loading, so that resizing and cropping still decide a batch's shape.
    """

    def __call__(self, results: Sample) -> Sample:
        return turn_sample(TURNS[np.random.randint(len(TURNS))], results)


@TRANSFORMS.register_module()
class TurnedViews:
    """``transforms`` on each turn of a loaded image, in the form that ``TestTimeAug`` gives.

    The views are in the order of ``TURNS``. Only the first, the upright one, has the labels.
    """

    def __init__(self, transforms: Sequence[Settings]) -> None:
        self._upright = Compose(transforms)
        self._turned = Compose([step for step in transforms if "Annotations" not in kind(step)])

    def __call__(self, results: Sample) -> dict[str, list[Any]]:
        turned = [self._turned(turn_sample(turn, dict(results))) for turn in TURNS[1:]]
        views = [self._upright(results), *turned]
        return {key: [view[key] for view in views] for key in views[0]}


def turn_sample(turn: Element, results: Sample) -> Sample:
    """Turn, in place, what any of the toolboxes has loaded."""
    size = results["img"].shape[:2]
    for key in results.keys() & {"img", "gt_seg_map", *results.get("seg_fields", ())}:
        results[key] = turn_pixels(turn, results[key])
    for key in results.keys() & {"img_shape", "ori_shape"}:
        results[key] = turn_size(turn, results[key])
    for key in results.keys() & {"gt_bboxes", "proposals"}:
        results[key] = _turned_boxes(turn, results[key], size)
    if "gt_masks" in results:
        results["gt_masks"] = _turned_masks(turn, results["gt_masks"], size)
    return results


def _turned_boxes(turn: Element, boxes: Any, size: tuple[int, int]) -> Any:
    if boxes.shape[-1] != 4:
        raise ConfigError(
            f"RandomTurn turns upright boxes, and these are {type(boxes).__name__}. Use the "
            "toolbox's own flips and rotations for them."
        )
    if isinstance(boxes, np.ndarray):
        return turn_boxes(turn, torch.tensor(boxes), size).numpy()
    return type(boxes)(turn_boxes(turn, boxes.tensor, size))


def _turned_masks(turn: Element, masks: Any, size: tuple[int, int]) -> Any:
    """mmdet's bitmaps, or its polygons: for each object a list of flat outlines."""
    turned: Any
    if isinstance(masks.masks, np.ndarray):
        turned = turn_image(turn, torch.from_numpy(masks.masks)).contiguous().numpy()
    else:
        turned = [
            [turn_points(turn, outline.reshape(-1, 2), size).ravel() for outline in outlines]
            for outlines in masks.masks
        ]
    return type(masks)(turned, *turn_size(turn, size))
