"""Reading text, JSON, YAML, XML and CSV files within limits, with errors that name the file."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from mmswin.data import limits
from mmswin.data.images import UnreadableError


def read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise UnreadableError(path, f"it has {size:,} bytes, and the limit is {limit:,}")
            return file.read()
    except OSError as error:
        raise UnreadableError(path, str(error.strerror)) from error


def read_text(path: str | Path, limit: int | None = None) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    content = read_bytes(path, limit or limits.LIST_BYTES)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        reason = f"it is neither UTF-8 nor UTF-16, at byte {error.start:,}; save it as UTF-8"
        raise UnreadableError(path, reason) from error


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that has any."""
    lines = io.StringIO(read_text(path), newline=None)
    # Files that were joined keep their byte-order marks, and DOS ends one with Ctrl-Z.
    stripped = (line.strip("\ufeff\x1a").strip() for line in lines)
    return [(number, line) for number, line in enumerate(stripped, start=1) if line]


def read_json(path: str | Path, limit: int) -> Any:
    text = read_text(path, limit)
    try:
        return json.loads(text)
    except RecursionError as error:
        raise UnreadableError(path, "it is nested too deeply") from error
    except ValueError as error:
        raise UnreadableError(path, f"it is not valid JSON ({error})") from error


def read_yaml(path: str | Path) -> Any:
    """Every scalar stays text, so that classes may be called ``no``, ``null`` or ``010``."""
    text = read_text(path, limits.YAML_BYTES).expandtabs(2)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except RecursionError as error:
        raise UnreadableError(path, "it is nested too deeply") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise UnreadableError(path, f"it is not valid YAML{where}") from error


def read_xml(path: str | Path) -> ElementTree.Element:
    """Entities are refused unread: they can swell without bound, or name other files."""
    content = read_bytes(path, limits.LIST_BYTES)
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise UnreadableError(path, "it declares XML entities, which labels never need")
    # A byte-order mark outranks the declaration, which an editor leaves as it was.
    source = content if json.detect_encoding(content) == "utf-8" else read_text(path)
    try:
        root = ElementTree.fromstring(source.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UnreadableError(path, f"it is not valid XML in UTF-8 ({error})") from error
    level = [root] if content.count(b"<") > limits.NESTING else []
    for _ in range(limits.NESTING):
        if not (level := [child for element in level for child in element]):
            return root
    raise UnreadableError(path, "it is nested too deeply")


def read_table(path: str | Path) -> list[list[str]]:
    """The stripped cells of each row that has any, between commas, semicolons or tabs."""
    text = read_text(path)
    delimiter = max(",;\t", key=text[:4096].count)
    try:
        rows = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        table = [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise UnreadableError(path, f"it is no valid table ({error})") from error
    return [row for row in table if any(row)]
