"""Parsing one COCO file, in a fraction of the memory that its plain objects would take."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mmswin.data import limits
from mmswin.data.documents import read_text
from mmswin.data.names import class_name
from mmswin.data.shapes import polygons_of
from mmswin.errors import DataError
from mmswin.wording import shown


class CocoFile(NamedTuple):
    images: list[Any]
    annotations: list[Any]
    names: dict[int | str, str]  # by category id, in the ids' order


def key_of(given: object) -> int | str:
    """An id in the form in which 7, 7.0 and "7" are one."""
    if type(given) is int:
        return given
    if isinstance(given, float) and given.is_integer():
        return int(given)
    text = str(given).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 100 else text


def parse(path: Path) -> CocoFile | None:
    """None for a JSON file of another kind."""
    text = read_text(path, limits.JSON_BYTES)
    if '"images"' not in text and '"annotations"' not in text:
        return None
    try:
        content = _decoded(text)
    except RecursionError as error:
        raise DataError(f"{shown(path)} is nested too deeply. COCO has five levels.") from error
    except ValueError as error:
        raise DataError(f"{shown(path)} is not valid JSON: {error}. Export it again.") from error
    if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
        return None
    if not content.get("annotations") and not content.get("categories"):
        return None
    parts = [content.get("images"), content.get("annotations") or [], content.get("categories")]
    for name, part in zip(("images", "annotations", "categories"), parts, strict=True):
        if not isinstance(part, list):
            raise DataError(f'{shown(path)} has no list of "{name}", which COCO\'s format needs.')
    images, annotations, categories = parts
    if annotations and isinstance(annotations[0], dict) and "segments_info" in annotations[0]:
        return None  # panoptic
    return CocoFile(images, annotations, _names(categories, path))  # type: ignore[arg-type]


def _decoded(text: str) -> Any:
    """Each annotation is packed as soon as it is read."""
    try:
        parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        entries = msgspec.json.decode(parts.pop("annotations"), type=list[msgspec.Raw])
        content = {key: msgspec.json.decode(part) for key, part in parts.items()}
        return content | {"annotations": [_packed(msgspec.json.decode(each)) for each in entries]}
    except (msgspec.MsgspecError, KeyError):
        # Python's parser is slower, but gives a mistake's line, and takes the NaN that it writes.
        return json.loads(text, object_hook=_packed, parse_constant=lambda _: None)


def _packed(entry: Any) -> Any:
    if type(entry) is dict and type(segmentation := entry.get("segmentation")) is list:
        entry["segmentation"] = polygons_of(segmentation)
    return entry


def _names(categories: list[Any], path: Path) -> dict[int | str, str]:
    if len(categories) > limits.CLASSES:
        raise DataError(
            f"{shown(path)} has {len(categories):,} categories; the limit is {limits.CLASSES:,}."
        )
    names: dict[int | str, str] = {}
    for category in categories:
        fields = category if isinstance(category, dict) else {}
        name = class_name(fields["name"]) if fields.get("name") is not None else ""
        if fields.get("id") is None or not name:
            raise DataError(
                f"{shown(path)}: the category {shown(category)} needs an id and a name."
            )
        if names.setdefault(key := key_of(fields["id"]), name) != name:
            raise DataError(
                f"{shown(path)} gives the id {shown(key)} to both {shown(names[key])} and "
                f"{shown(name)}. Give each category its own."
            )
    if all(isinstance(key, int) for key in names):
        return dict(sorted(names.items()))
    return names
