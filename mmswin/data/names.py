"""Class names, from ``--classes`` or from a list that comes with the data, in its usual forms."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmswin.data import limits
from mmswin.data.documents import read_json, read_lines, read_table, read_yaml
from mmswin.data.files import Listing, composed, stem, words
from mmswin.data.masks import Value
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import listed, shown

# Names in the order of their labels, or by the value that marks each: an id, a colour, or both.
Legend = list[str] | dict[Value, str]
BACKGROUND = "background"
_BACKGROUNDS = (BACKGROUND, "bg", "backgrounds", "back ground", "hintergrund", "fondo", "背景")
_SUFFIXES = (".txt", ".names", ".csv", ".tsv", ".json", ".yaml", ".yml")
_SURE_FILES = (
    *("labelmap.txt", "classes.txt", "class_names.txt", "_classes.csv", "classes.csv"),
    *("class_dict.csv", "objectinfo150.txt", "objectinfo150.csv", "label_colors.txt"),
)
_FILE_WORDS = {
    *("class", "classes", "label", "labels", "labelmap", "names", "categories", "legend", "codes"),
    *("palette", "colormap", "colors", "colours", "objectinfo", "classnames", "classlist"),
}
_OTHER_FILE_WORDS = {"name", "id", "ids", "map", "mapping", "dict", "list", "info", "to", "seg"}
_OTHER_FILE_WORDS |= {"color", "colour", "index", "indices", "predefined", "darknet", "obj", "mask"}
_NAME_KEYS = (
    *("name", "class name", "class names", "classname", "label name", "title", "class", "label"),
    *("category", "category name", "names", "classes", "readable"),
)
_ID_KEYS = (
    *("pixel value", "idx", "id", "index", "value", "class id", "label id", "category id"),
    *("class index", "label value", "pixel", "code", "gray", "grey", "label", "class"),
)
_COLOUR_KEYS = ("color", "colour", "rgb", "hex", "color rgb", "rgb values", "color hex")

_VALUE = r"-?[0-9]{1,10}|#[0-9a-fA-F]{6}"
_GAP = r"[\s:=,;]+"
_RGB = r"[(\[]?[0-9]{1,3}(?:[\s,;]+[0-9]{1,3}){2}[)\]]?|#[0-9a-fA-F]{6}"
_ID, _COLOUR, _NAME = r"(?P<id>-?[0-9]{1,10})", rf"(?P<color>{_RGB})", r"(?P<name>[^\s:=,;].*?)"
_LINE_FORMS = [
    re.compile(_GAP.join(parts) + r"[,;]?")
    for parts in (
        (_ID, _COLOUR, _NAME),
        (_ID, _NAME, _COLOUR),
        (_NAME, _ID, _COLOUR),
        (_COLOUR, _NAME),
        (_NAME, _COLOUR + r"(?::[^:]*:[^:]*)?"),  # CVAT's has parts and actions behind it
        (_ID + r"[.)]?", r"(?:-\s+)?" + _NAME),
        (_NAME, _ID),
    )
]
_FILE_NAME = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|txt|xml|json)\b", re.IGNORECASE)
_LONGEST_LINE = 300  # longer ones would make the patterns crawl


def class_name(text: object) -> str:
    """The form in which names are compared and kept."""
    return composed(str(text)).strip()


def is_background(name: str) -> bool:
    return name.casefold().strip("_ ") in _BACKGROUNDS


def by_value(legend: Legend) -> dict[Value, str]:
    """A plain list counts from 0."""
    return legend if isinstance(legend, dict) else dict(enumerate(legend))


def spelled(legend: Mapping[Any, str], limit: int = 6) -> str:
    """As ``--classes`` takes it."""
    pairs = [f"{value}={shown(name)}" for value, name in legend.items()]
    return ",".join(pairs[:limit] + ["..."] * (len(pairs) > limit))


def parse_value(text: str, source: str) -> Value:
    if not re.fullmatch(_VALUE, text := text.strip().removesuffix(".0")):
        raise DataError(f"{source}: {shown(text)!r} is neither a whole number nor like #ff8000.")
    return text.lower() if text.startswith("#") else int(text)


def given_names(given: Any, root: Path) -> Legend:
    """``--classes``: a file, ``NAME,NAME`` or ``VALUE=NAME,VALUE=NAME``; or a list or a dict."""
    if not isinstance(given, str):
        return from_content(given, "--classes")
    for path in (Path(given), root / given):
        if os.path.isfile(path):
            return read_names(path)
    if given.lower().endswith(_SUFFIXES):
        raise ArgumentError(f"--classes {shown(given)}: that file does not exist.")
    entries = given.split(",")
    pairs = [re.fullmatch(rf"\s*({_VALUE})=(.+)", entry, re.DOTALL) for entry in entries]
    if all(pairs):
        return _from_records(
            [{"id": each[1], "name": each[2]} for each in pairs if each], "--classes"
        )
    return distinct(entries, "--classes")


def name_files(listing: Listing) -> list[str]:
    """The files that are called like a list of classes, the shallowest first."""

    def is_called_so(file: str) -> bool:
        name = posixpath.basename(file).lower()
        if name.endswith((".names", ".labels")) or name in (
            "notes.json",
            "data.yaml",
            "dataset.yaml",
        ):
            return True
        if not name.endswith(_SUFFIXES) or not any(word in name for word in _FILE_WORDS):
            return False
        return {
            word for word in words(stem(file)) if not word.isdigit()
        } <= _FILE_WORDS | _OTHER_FILE_WORDS

    found = sorted(filter(is_called_so, listing.others), key=lambda file: file.count("/"))
    images = set(map(stem, listing.images)) if found else ()
    return [file for file in found if stem(file) not in images]


def is_surely_names(file: str) -> bool:
    """Others, such as labels.csv, may hold anything."""
    return posixpath.basename(file).lower() in _SURE_FILES or file.lower().endswith(".names")


def read_names(path: Path) -> Legend:
    source, suffix = shown(path), path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        content = read_json(path, limits.LIST_BYTES) if suffix == ".json" else read_yaml(path)
        return from_content(content, source)
    lines = [line for _, line in read_lines(path) if not line.startswith("# ")]
    if lines and _FILE_NAME.search(lines[-1]):
        raise DataError(f"{source} lists files, and not classes. Name the classes with --classes.")
    if records := _records_under_header(path, lines):
        return _from_records(records, source)
    if suffix in (".csv", ".tsv"):
        lines = ["\t".join(filter(None, row)) for row in read_table(path)]
    if len(lines) == 1 and not re.match(rf"{_RGB}|[0-9]+\s", lines[0]):
        lines = re.split(r"\s*[,;\t]\s*", lines[0].strip(",;"))
    return _from_lines([line for line in lines if line != "__ignore__"], source)  # LabelMe's -1


def _records_under_header(path: Path, lines: list[str]) -> list[dict[str, Any]]:
    """A table's rows, by the titles of the first row that has one for the names."""
    for rows in (read_table(path), [line.split() for line in lines]):
        for at, row in enumerate(rows[:5]):
            titles = [_key(cell) for cell in row]
            known = {*_NAME_KEYS, *_ID_KEYS, *_COLOUR_KEYS, "r", "red"}.intersection(titles)
            is_lone = len(row) == 1 and at == 0 and path.suffix.lower() == ".csv"
            if not known.isdisjoint(_NAME_KEYS) and (len(known) > 1 or is_lone):
                return [dict(zip(titles, each, strict=False)) for each in rows[at + 1 :]]
    return []


def _from_lines(lines: list[str], source: str) -> Legend:
    unquoted = [line.replace('"', "") for line in lines]
    bodies = [unquoted, unquoted[1:]] if len(lines) > 2 else [unquoted]  # perhaps under a title
    for body in bodies if lines and max(map(len, lines)) <= _LONGEST_LINE else ():
        # Under a title, "Boeing 737" is more likely a name than a name and an id.
        for form in _LINE_FORMS if body is unquoted else _LINE_FORMS[:-1]:
            records = [match.groupdict() for line in body if (match := form.fullmatch(line))]
            for record in records:
                record["name"] = record["name"].strip("'")
            # Without their numbers, "grade 1" and "grade 2" would be one name.
            if len({record["name"] for record in records}) == len(body):
                return _from_records(records, source)
    return distinct(lines, source)


def from_content(content: Any, source: str) -> Legend:
    """What JSON, YAML or Python gave: names, records, or a mapping in either direction."""
    for _ in range(2):
        if isinstance(content, dict):
            keys = ("names", "id2label", "classes", "labels", "categories", "label2id")
            inner = (content[key] for key in keys if isinstance(content.get(key), list | dict))
            content = next(inner, content)
    if isinstance(content, dict):
        content = [_record(key, value) for key, value in content.items()]
    if isinstance(content, list) and all(isinstance(each, dict) for each in content):
        return _from_records([{_key(k): v for k, v in each.items()} for each in content], source)
    if isinstance(content, list) and all(isinstance(each, str | int) for each in content):
        return distinct(content, source)
    raise DataError(f"{source} holds no list of class names.")


def _record(key: object, value: Any) -> dict[str, Any]:
    is_value = bool(re.fullmatch(f"{_VALUE}|{_RGB}", str(key)))
    if isinstance(value, dict):
        return {"id" if is_value else "name": key, **value}
    name, value = (value, key) if is_value and isinstance(value, str) else (key, value)
    is_colour = isinstance(value, list) or (isinstance(value, str) and re.fullmatch(_RGB, value))
    return {"name": name, "color" if is_colour else "id": value}


def _key(title: object) -> str:
    return " ".join(words(str(title)))


def _from_records(records: list[dict[str, Any]], source: str) -> Legend:
    def column(keys: Iterable[str], pattern: str = "") -> str | None:
        found = (key for key in keys if records and key in records[0])
        return next(
            (key for key in found if re.match(pattern, _cell(records[0], key, source))), None
        )

    id_key = column(_ID_KEYS, _VALUE)
    name_key = column(key for key in _NAME_KEYS if key != id_key)
    if name_key is None:
        raise DataError(f"{source} has no column of class names. Name them with --classes.")
    texts = [_cell(record, name_key, source) for record in records]
    if "ratio" in records[0]:  # ADE20K's lists synonyms, of which the toolboxes use the first
        texts = [re.split("[,;]", synonyms)[0] for synonyms in texts]
    names = distinct(texts, source)
    colour_keys = next(
        (
            keys
            for keys in ("rgb", ("red", "green", "blue"))
            if all(key in records[0] for key in keys)
        ),
        list(filter(None, [column(_COLOUR_KEYS, _RGB)])),
    )
    values = (
        [parse_value(_cell(each, id_key, source), source) for each in records] if id_key else []
    )
    if colour_keys:
        cells = (" ".join(_cell(each, key, source) for key in colour_keys) for each in records)
        colours = [_colour(cell, source) for cell in cells]
        values += colours if not values or len(set(colours)) == len(colours) else []
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise DataError(f"{source} gives the value {listed(repeated)} to several classes.")
    return dict(zip(values, names * 2, strict=False)) or names


def _cell(record: dict[str, Any], key: str, source: str) -> str:
    value = record.get(key, "")
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | int | float) for part in parts):
        raise DataError(f"{source}: each class's {key} must be text or a number.")
    return " ".join(map(str, parts))


def _colour(text: str, source: str) -> Value:
    if text.startswith("#"):
        return parse_value(text, source)
    channels = [parse_value(part, source) for part in re.findall(r"[^\s,;()\[\]]+", text)]
    if len(channels) not in (3, 4) or not all(value in range(256) for value in channels):
        raise DataError(f"{source}: {shown(text)} is no colour of three values up to 255.")
    return f"#{bytes(map(int, channels[:3])).hex()}"


def distinct(texts: Iterable[object], source: str) -> list[str]:
    names = [class_name(text) for text in texts]
    if not names or not all(names):
        raise DataError(f"{source} has {'an empty' if names else 'no'} class name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{source} names {listed(repeated)} twice. Give each class its own name.")
    if len(names) > limits.CLASSES:
        raise DataError(f"{source} has {len(names):,} names; the limit is {limits.CLASSES:,}.")
    return names
