"""Pascal VOC's XML, as VOC, labelImg, CVAT and Roboflow write it."""

import math
import sys
from xml.etree.ElementTree import Element

from mmswin.data import shapes
from mmswin.data.dataset import Dataset, Instance
from mmswin.data.documents import read_bytes, read_xml
from mmswin.data.files import Listing
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts import label_files
from mmswin.data.layouts.label_files import Labels
from mmswin.data.layouts.objects import as_dataset, outlined, stated_size
from mmswin.data.limits import LIST_BYTES
from mmswin.data.names import class_name
from mmswin.data.options import Layout, ReadOptions
from mmswin.wording import shown

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_Fields = dict[str, Element]


def find(listing: Listing, options: ReadOptions) -> list[str]:
    return label_files.find(listing, options, ".xml", _is_voc)


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    if not (files := find(listing, options)):
        return None
    parser = _Parser()
    images = label_files.read_annotated(listing, Layout.VOC, files, parser.parse, findings)
    if parser.whole:
        findings.decide("Corners", parser.settle_origin())
    return as_dataset(listing, Layout.VOC, images, {}, options, findings)


def _is_voc(path: str) -> bool:
    """Without parsing, so that a set of damaged files is reported as that."""
    content = read_bytes(path, LIST_BYTES).replace(b"\0", b"").lower()
    return b"<bndbox" in content or b"<annotation>" in content or b"<annotation " in content


def _fields(element: Element | None) -> _Fields:
    """Its own children: a part's or an attribute's name is not the object's."""
    children = () if element is None else element
    return {child.tag.rpartition("}")[2].lower(): child for child in children}


def _text(fields: _Fields, name: str) -> str:
    return (fields[name].text or "").strip() if name in fields else ""


def _number(text: str | None, name: str) -> float:
    try:
        if math.isfinite(number := float((text or "").replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError(f"its {name} {shown(text or '')!r} is no number")


class _Parser:
    """Keeps the boxes of files with whole numbers, whose origin only the whole set shows."""

    def __init__(self) -> None:
        self.whole: list[Instance] = []

    def parse(self, path: str) -> Labels:
        root = read_xml(path)
        fields = _fields(root)
        size = _fields(fields.get("size"))
        stated = stated_size(_text(size, "width"), _text(size, "height"))
        labels = Labels([], [], stated, _text(fields, "filename"))
        objects = (each for each in root if each.tag.rpartition("}")[2].lower() == "object")
        has_decimals = False
        for number, own in enumerate(map(_fields, objects), start=1):
            corners = _fields(own.get("bndbox"))
            texts = [_text(corners, name) for name in _CORNERS]
            has_decimals |= not "".join(texts).replace("-", "").isdigit()
            try:
                if _text(own, "deleted") != "1":
                    labels.instances.append(_instance(own, texts))
            except ValueError as error:
                labels.problems.append((Fault.BAD_RECORD, f"object {number}: {error}"))
        if not has_decimals:
            self.whole += [each for each in labels.instances if not each.outline]
        return labels

    def settle_origin(self) -> str:
        """VOC counts pixels from 1 and includes the last. Tools that count from 0 reach 0."""
        if any(min(instance.box[:2]) <= 0 for instance in self.whole):
            return "counted from 0, as some are 0"
        for instance in self.whole:
            x, y, width, height = instance.box
            if width > 0 and height > 0:  # a click without a drag is no box of one pixel
                instance.box = x - 1, y - 1, width + 1, height + 1
                instance.area = (width + 1) * (height + 1)
        return "whole ones count pixels from 1, as VOC's do"


def _instance(fields: _Fields, corners: list[str]) -> Instance:
    if not (name := sys.intern(class_name(_text(fields, "name")))):
        raise ValueError("it has no name")
    is_difficult = _text(fields, "difficult").lower() in ("1", "true")
    if outline := _polygon(fields) or _rotated_box(fields):
        return outlined(name, outline, is_difficult)
    if "bndbox" not in fields:
        raise ValueError("it has no bndbox")
    left, top, right, bottom = map(_number, corners, _CORNERS)
    box = min(left, right), min(top, bottom), abs(right - left), abs(bottom - top)
    if (angle := _rotation(fields)) and (outline := shapes.rotated(box, angle)):
        return outlined(name, outline, is_difficult)
    return Instance(name, box, box[2] * box[3], None, is_difficult)


def _polygon(fields: _Fields) -> shapes.Outline:
    """Roboflow's x1, y1, x2..., or points with an x and a y."""
    if "polygon" not in fields:
        return []
    leaves = [
        each
        for each in fields["polygon"].iter()
        if each.tag.lower().rstrip("0123456789") in ("x", "y")
    ]
    return shapes.polygons_of([[_number(each.text, each.tag) for each in leaves]])


def _rotated_box(fields: _Fields) -> shapes.Outline:
    """roLabelImg's, whose angle is in radians."""
    if "robndbox" not in fields:
        return []
    own = _fields(fields["robndbox"])
    x, y, width, height, angle = (
        _number(_text(own, n), n) for n in ("cx", "cy", "w", "h", "angle")
    )
    return shapes.rotated((x - width / 2, y - height / 2, width, height), math.degrees(angle))


def _rotation(fields: _Fields) -> float:
    """CVAT's, in degrees."""
    for attribute in map(_fields, fields.get("attributes", ())):
        if _text(attribute, "name") == "rotation":
            return _number(_text(attribute, "value") or "0", "rotation")
    return 0
