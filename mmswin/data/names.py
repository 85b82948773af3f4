"""Class names, from ``--classes`` or from the list that comes with a set of masks."""

import csv
import io
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from mmswin.data import limits
from mmswin.data.files import Listing, composed, read_text
from mmswin.data.masks import Value
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import listed, shown

# Names in the order of their labels, or by the mask value that marks each.
Legend = list[str] | dict[Value, str]
VOC_CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair"),
    *("cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]
_VALUE = r"-?[0-9]{1,10}|#[0-9a-fA-F]{6}"
_VALUE_COLUMNS = ("pixel value", "idx", "id", "index", "value")
_NAME_COLUMNS = ("name", "class", "class_name", "class_names", "label")


def class_name(text: object) -> str:
    """The form in which names are compared and kept."""
    return composed(str(text)).strip()


def parse_value(text: str, source: str) -> Value:
    if not re.fullmatch(_VALUE, text := text.strip().removesuffix(".0")):
        raise DataError(f"{source}: {shown(text)!r} is neither a whole number nor like #ff8000.")
    return text.lower() if text.startswith("#") else int(text)


def given_names(text: str, root: Path) -> Legend:
    """``--classes``: a file, ``NAME,NAME`` or ``VALUE=NAME,VALUE=NAME``."""
    for path in (Path(text), root / text):
        if os.path.isfile(path):
            return _read(path)
    if text.lower().endswith((".txt", ".csv")):
        raise ArgumentError(f"--classes {shown(text)}: that file does not exist.")
    return _from_entries(text.split(","), "--classes", "=")


def find_names(listing: Listing) -> tuple[str, Legend] | None:
    """The first list of class names among a data set's files, and what it says."""
    for file in sorted(listing.others, key=lambda file: file.count("/")):
        if posixpath.basename(file).lower() in _READERS:
            return file, _read(listing.root / file)
    return None


def _read(path: Path) -> Legend:
    text = io.StringIO(read_text(path, limits.LIST_BYTES), newline=None)
    lines = [line for line in text if line.strip()]  # with their ends: a table's cell may have one
    reader = _READERS.get(path.name.lower(), _table if path.suffix.lower() == ".csv" else _lines)
    return reader(lines, shown(path))


def _from_entries(entries: list[str], source: str, separator: str) -> Legend:
    pairs = [re.fullmatch(rf"\s*({_VALUE}){separator}(.+)", entry, re.DOTALL) for entry in entries]
    if entries and all(pairs):
        return _by_value(
            [(parse_value(pair[1], source), pair[2]) for pair in pairs if pair], source
        )
    return _distinct(entries, source)


def _distinct(texts: list[str], source: str) -> list[str]:
    names = [class_name(text) for text in texts]
    if not names or not all(names):
        raise DataError(f"{source} has {'an empty' if names else 'no'} class name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{source} names {listed(repeated)} twice. Give each class its own name.")
    return names


def _by_value(pairs: list[tuple[Value, str]], source: str) -> Legend:
    names = _distinct([name for _, name in pairs], source)
    if repeated := [value for value, count in Counter(v for v, _ in pairs).items() if count > 1]:
        raise DataError(f"{source} gives the value {listed(repeated)} to several classes.")
    return {value: name for (value, _), name in zip(pairs, names, strict=True)}


def _lines(lines: list[str], source: str) -> Legend:
    """A name a line, with or without its value in front. LabelMe's first line has no value."""
    entries = [line for line in lines if line.strip() != "__ignore__"]
    return _from_entries(entries, source, r"[\s:=,]+")


def _colour(channels: list[str], source: str) -> Value:
    values = [parse_value(channel, source) for channel in channels]
    if len(values) != 3 or not all(value in range(256) for value in values):
        raise DataError(f"{source}: {listed(channels)} is no colour of three values up to 255.")
    return f"#{bytes(map(int, values)).hex()}"


def _cvat(lines: list[str], source: str) -> Legend:
    """``name:r,g,b:parts:actions``."""
    rows = [line.rsplit(":", 3) for line in lines if not line.lstrip().startswith("#")]
    if any(len(row) != 4 for row in rows):
        return _lines(lines, source)
    return _by_value([(_colour(row[1].split(","), source), row[0]) for row in rows], source)


def _table(lines: list[str], source: str) -> Legend:
    """Columns for the name, and for the value or for r, g and b."""
    try:
        delimiter = max(",;\t", key="".join(lines[:1]).count)
        header, *rows = csv.reader(lines or [""], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise DataError(f"{source} is no valid table: {error}.") from error
    titles = [title.strip().lower() for title in header]
    records = [dict(zip(titles, row, strict=False)) for row in rows if "".join(row).strip()]
    name = next((title for title in _NAME_COLUMNS if title in titles), None)
    number = next((title for title in _VALUE_COLUMNS if title in titles), None)
    has_colours = {"r", "g", "b"} <= set(titles)
    if name is None or not (number or has_colours):
        raise DataError(
            f"{source} needs a first row with the columns name and id, or name, r, g and b. "
            "Or name the classes with --classes."
        )
    values = [
        _colour([record.get(channel, "") for channel in "rgb"], source)
        if has_colours
        else parse_value(record.get(str(number), ""), source)
        for record in records
    ]
    names = [record.get(name, "") for record in records]
    if "ratio" in titles:  # ADE20K's lists synonyms, of which the toolboxes use the first
        names = [re.split("[,;]", synonyms)[0] for synonyms in names]
    return _by_value(list(zip(values, names, strict=True)), source)


_READERS: dict[str, Callable[[list[str], str], Legend]] = {
    "labelmap.txt": _cvat,
    **dict.fromkeys(("classes.txt", "class_names.txt", "labels.txt"), _lines),
    **dict.fromkeys(("_classes.csv", "classes.csv", "class_dict.csv"), _table),
    **dict.fromkeys(("objectinfo150.txt", "objectinfo150.csv"), _table),
}
