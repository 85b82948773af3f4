"""One image's COCO annotations, checked and brought into the pixels of its upright file."""

import math
from typing import Any

from mmswin.data import shapes
from mmswin.data.dataset import Instance
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import Header
from mmswin.data.options import WrongSizes
from mmswin.data.shapes import Box, Move, Runs
from mmswin.wording import shown

_SLACK = 1.0  # pixels by which rounding may put a box outside its image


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
    area = entry.get("area")
    if not isinstance(area, int | float) or not 0 < area < math.inf:
        area = (shapes.area_of(outline) if outline else 0) or box[2] * box[3]
    is_crowd = entry.get("iscrowd") in (1, "1", "true", "True") or entry.get("ignore") == 1
    return Instance(name, box, area, outline, is_crowd)


def _box(numbers: Any) -> Box:
    try:
        x, y, width, height = map(float, numbers)
        if isinstance(numbers, list) and math.isfinite(x + y + width + height):
            return x, y, width, height
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its bbox {shown(numbers)} is not four numbers")


def stated_size(entry: dict[str, Any]) -> tuple[int, int] | None:
    try:
        width, height = round(float(entry["width"])), round(float(entry["height"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def fit_to_image(
    instances: list[Instance],
    stated: tuple[int, int] | None,
    file: str,
    header: Header,
    wrong_sizes: str | None,
    findings: Findings,
) -> list[Instance] | None:
    """The instances inside the image; None if there is no telling where they belong."""
    size = drawn = header.width, header.height
    orientation = 1
    if stated and stated != size and instances and wrong_sizes != WrongSizes.IGNORE:
        if header.orientation >= 5 and stated == size[::-1]:
            # Some tools state the stored size, although people drew on the upright picture.
            if _all_inside(instances, stated) or not _all_inside(instances, size):
                drawn, orientation = stated, header.orientation
                findings.add(Fault.TURNED, file)
        elif wrong_sizes == WrongSizes.RESCALE:
            drawn = stated
        else:
            sizes = "the file has {}x{} pixels, and the JSON says {}x{}".format(*size, *stated)
            findings.add(Fault.WRONG_SIZE, file, sizes)
            return None

    fitted = []
    for instance in instances:
        runs = instance.outline
        if isinstance(runs, Runs) and (runs.width, runs.height) != drawn:
            sizes = "{}x{} pixels, and the image {}x{}".format(runs.width, runs.height, *drawn)
            findings.add(Fault.BAD_RECORD, file, f"a run-length mask has {sizes}")
            continue
        if drawn != size and min(instance.box[2:]) > 0:
            move = Move(drawn, orientation, size)
            instance.box, instance.area = move.box(instance.box), instance.area * move.area_ratio
            instance.outline = move.outline(instance.outline) if instance.outline else None
        if _clip(instance, size, file, findings):
            fitted.append(instance)
    return fitted


def _all_inside(instances: list[Instance], size: tuple[int, int]) -> bool:
    boxes = (instance.box for instance in instances)
    return all(x + w <= size[0] + _SLACK and y + h <= size[1] + _SLACK for x, y, w, h in boxes)


def _clip(instance: Instance, size: tuple[int, int], file: str, findings: Findings) -> bool:
    """Whether anything is left."""
    x, y, width, height = instance.box
    beyond = max(-x, -y, x + width - size[0], y + height - size[1])
    if beyond <= 0 and width > 0 and height > 0:
        return True
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, size[0]), min(y + height, size[1])
    what = f"{shown(instance.name)} at [{x:g}, {y:g}, {width:g}, {height:g}]"
    if right <= left or bottom <= top:
        findings.add(Fault.NO_AREA, file, what)
        return False
    if beyond > _SLACK:
        findings.add(Fault.CLIPPED, file, what)
    instance.box = left, top, right - left, bottom - top
    return True
