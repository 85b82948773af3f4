"""One COCO annotation, as COCO and CVAT mean it."""

import math
from typing import Any

from mmswin.data import shapes
from mmswin.data.dataset import Instance
from mmswin.data.shapes import Box, Outline, Runs
from mmswin.wording import shown


def parse_instance(entry: dict[str, Any], name: str) -> Instance:
    """Raises ValueError, with the cause, for an annotation that makes no sense."""
    outline = entry.get("segmentation") or None
    if isinstance(outline, dict):
        outline = shapes.runs_of(outline)
    elif not isinstance(outline, list | None):
        raise ValueError("its segmentation is neither polygons nor run lengths")
    box = _box(entry["bbox"]) if entry.get("bbox") else None
    if outline and (box is None or box[2] <= 0 or box[3] <= 0):
        box = shapes.box_around(outline)
    if box is None:
        if "bbox" not in entry and "segmentation" not in entry:
            raise ValueError("it has neither a bbox nor a segmentation")
        box = (0, 0, 0, 0)
    if turned := _turned_box(entry, box, outline):
        outline, box = turned, shapes.box_around(turned)
    area = entry.get("area")
    if not isinstance(area, int | float) or not 0 < area < math.inf:
        area = (shapes.area_of(outline) if outline else 0) or box[2] * box[3]
    is_crowd = entry.get("iscrowd") in (1, "1", "true", "True") or entry.get("ignore") == 1
    return Instance(name, box, area, outline, is_crowd)


def is_brush_mask(entry: dict[str, Any], instance: Instance) -> bool:
    """CVAT, which alone gives an annotation these attributes, calls every mask a crowd."""
    attributes = entry.get("attributes")
    is_cvats = isinstance(attributes, dict) and "occluded" in attributes
    return is_cvats and isinstance(instance.outline, Runs) and entry.get("ignore") != 1


def _turned_box(entry: dict[str, Any], box: Box, outline: Outline | None) -> Outline | None:
    """CVAT stores a rotated box as it was before its turn, with the angle among its attributes."""
    attributes = entry.get("attributes")
    angle = (attributes if isinstance(attributes, dict) else entry).get("rotation")
    if not angle or (outline and outline != shapes.outline_of(box)) or min(box[2:]) <= 0:
        return None
    try:
        return shapes.rotated(box, float(angle)) if float(angle) else None
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"its rotation {shown(angle)} is no number") from None


def _box(numbers: Any) -> Box:
    try:
        x, y, width, height = map(float, numbers)
        if isinstance(numbers, list) and math.isfinite(x + y + width + height):
            return x, y, width, height
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its bbox {shown(numbers)} is not four numbers")
