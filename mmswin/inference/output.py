"""Writing into the folder that ``--out`` names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {error.filename or out}: {error.strerror}. Choose another --out."
        ) from error


def write_json(file: Path, record: dict[str, Any]) -> None:
    """One line for each field, and for each entry of a list."""

    def field(name: str, value: Any) -> str:
        if value and isinstance(value, list):
            return f' "{name}": [\n' + ",\n".join(f"  {_text(entry)}" for entry in value) + "\n ]"
        return f' "{name}": {_text(value)}'

    fields = ",\n".join(field(*item) for item in record.items())
    # A file name that is not UTF-8 becomes JSON's own escape for it.
    file.write_text(f"{{\n{fields}\n}}\n", encoding="utf-8", errors="backslashreplace")


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
