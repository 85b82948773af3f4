"""LabelMe's JSON, which AnyLabeling writes too."""

import base64
import io
import sys
from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image

from mmswin.data import limits, shapes
from mmswin.data.dataset import Dataset, Instance
from mmswin.data.documents import read_bytes, read_json
from mmswin.data.files import Listing
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import UnreadableError, reading
from mmswin.data.layouts import label_files
from mmswin.data.layouts.label_files import Labels
from mmswin.data.layouts.objects import Size, as_dataset, outlined, stated_size
from mmswin.data.names import class_name
from mmswin.data.options import DrawnOn, Layout, ReadOptions
from mmswin.data.shapes import Outline, Runs
from mmswin.wording import shown

_WITHOUT_AREA = ("line", "linestrip", "point", "points")
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


def find(listing: Listing, options: ReadOptions) -> list[str]:
    return label_files.find(listing, options, ".json", _is_labelme)


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    if not (files := find(listing, options)):
        return None
    images = label_files.read_annotated(listing, Layout.LABELME, files, _parse, findings)
    for image in images:
        if image.size:  # the versions that state a size also show a photo upright
            image.drawn_on = DrawnOn.UPRIGHT
    return as_dataset(listing, Layout.LABELME, images, {}, options, findings)


def _is_labelme(path: str) -> bool:
    """Without parsing, so that a set of damaged files is reported as that."""
    content = read_bytes(path, limits.LABEL_BYTES).replace(b"\0", b"")
    return b'"shapes"' in content and (b'"imagePath"' in content or b'"points"' in content)


def _parse(path: str) -> Labels:
    content = read_json(path, limits.LABEL_BYTES)
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        raise UnreadableError(path, 'it has no list of "shapes", as LabelMe\'s files do')
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    labels = Labels([], [], size, str(content.get("imagePath") or ""))
    # Shapes of one label and group are the parts of one object.
    groups: dict[tuple[str, str], list[tuple[str, Outline]]] = defaultdict(list)
    for number, shape in enumerate(content["shapes"], start=1):
        fields = shape if isinstance(shape, dict) else {}
        name = sys.intern(class_name("" if fields.get("label") is None else fields["label"]))
        kind = str(fields.get("shape_type") or "polygon").strip().lower()
        try:
            if not name:
                raise ValueError("it has no label")
            if outline := _outline(kind, fields, size):
                group = f"alone {number}" if fields.get("group_id") is None else fields["group_id"]
                groups[name, str(group)].append((kind, outline))
            else:
                labels.problems.append((Fault.NO_SHAPE, f"the {shown(kind)} {shown(name)}"))
        except ValueError as error:
            labels.problems.append((Fault.BAD_RECORD, f"shape {number}: {error}"))
    labels.instances.extend(_joined(name, parts) for (name, _), parts in groups.items())
    return labels


def _outline(kind: str, shape: dict[str, Any], size: Size | None) -> Outline | None:
    """None for a shape that encloses nothing."""
    if kind in _WITHOUT_AREA:
        return None
    try:
        points = np.array(shape["points"], float).reshape(len(shape["points"]), 2)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("its points are not pairs of numbers") from None
    if len(points) < (3 if kind == "polygon" else 2):
        return None
    if not np.isfinite(points).all():
        raise ValueError("its points are not pairs of numbers")
    if kind == "mask":
        return _brushed(shape.get("mask"), points.min(0), size)
    if kind == "circle":
        points = (points[0] + np.hypot(*(points[1] - points[0])) * _CIRCLE).round(6)
    elif kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    elif kind not in ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral"):
        raise ValueError(f"its shape_type {shown(kind)} is not known")
    if outline := shapes.polygons_of([points.ravel().tolist()]):
        return outline
    raise ValueError("its points are too few, or far outside the image")


def _brushed(text: object, corner: np.ndarray, size: Size | None) -> Runs:
    """A PNG in base 64, which covers the shape's box."""
    if size is None or size[0] * size[1] > limits.PIXELS:
        raise ValueError("it is a mask, and the file gives no usable imageWidth and imageHeight")
    try:
        with reading("the mask"), Image.open(io.BytesIO(base64.b64decode(str(text)))) as patch:
            if patch.width > size[0] + 1 or patch.height > size[1] + 1:
                raise ValueError("it is larger than the image")
            canvas = Image.new("L", size)
            canvas.paste(patch.convert("L"), (int(corner[0]), int(corner[1])))
    except (UnreadableError, OSError):
        raise ValueError("its mask is no PNG in base 64 that fits the image") from None
    return Runs.of(np.array(canvas) > 0)


def _joined(name: str, parts: list[tuple[str, Outline]]) -> Instance:
    outlines = [outline for kind, outline in parts if kind != "rectangle"]
    if not outlines and len(parts) == 1:  # a box, which says nothing of the object's outline
        instance = outlined(name, parts[0][1])
        instance.outline = None
        return instance
    # Some tools group an outline with the box around it.
    outlines = outlines or [outline for _, outline in parts]
    if runs := next((each for each in outlines if isinstance(each, Runs)), None):
        canvas = np.zeros((runs.height, runs.width), np.uint8)
        for outline in outlines:
            shapes.fill(canvas, outline, 1)
        return outlined(name, Runs.of(canvas))
    return outlined(name, [polygon for outline in outlines for polygon in outline])  # type: ignore[misc]
