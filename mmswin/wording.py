"""Putting users' names into messages, where they must stay one line of plain text."""

import csv
import io
import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar

_LONGEST = 200
# Messages are written with flags. A caller in Python gets them as keywords.
CALLER: ContextVar[str | None] = ContextVar("caller", default=None)  # "command" or "python"
_COMMAND = r"`(?:mmswin|pip|conda) [^`]*`"
_NUMBERS = r"-?\d+(?:\.\d+)?(?:,-?\d+(?:\.\d+)?)*"
_CHOICES = (
    "all|train|val|test|cpu|none|float16|bfloat16|rescale|ignore|config|data|group|random|order|"
    "coco|yolo|voc|labelme|dota|instances|masks|folders|csv|upright|stored|turns"
)
_VALUE = (
    r"(?P<key>[\w.]+)=(?P<value>\[.*?\]|[^\s,;)]*[^\s,;).])"
    rf"|(?P<numbers>{_NUMBERS})|(?P<choice>{_CHOICES})|(?P<placeholder>[A-Z]+)"
)
_FLAG = re.compile(
    rf"{_COMMAND}|(?<![^\s(`])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/\\-]|\.\w)"
    rf"(?: (?:{_VALUE})(?![\w=]))?"
)


def shown(name: object) -> str:
    """A name with its line breaks, escape codes and undecodable bytes spelled out."""
    text = str(name)
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}...{text[-_LONGEST // 2 :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listed(names: Iterable[object], limit: int = 5) -> str:
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shown, names[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A table in which a spreadsheet takes no text for a formula."""

    def plain(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(plain, row) for row in rows)
    return text.getvalue()


def first_line(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


def for_caller(text: str) -> str:
    """The text with ``--work-dir DIR`` as ``work_dir=DIR``, if it is for a caller in Python."""
    return _FLAG.sub(_as_keyword, text) if CALLER.get() == "python" else text


def _as_keyword(flag: re.Match[str]) -> str:
    if not flag["name"]:
        return flag[0]
    name = flag["name"].replace("-", "_")
    if name == "with_masks":
        return "boxes_only=False"
    if flag["key"]:
        return f"{name}={{{flag['key']!r}: {flag['value']}}}"
    if numbers := flag["numbers"]:
        return f"{name}=[{numbers}]" if "," in numbers else f"{name}={numbers}"
    if flag["choice"]:
        return f"{name}={flag['choice']!r}"
    return f"{name}={flag['placeholder']}" if flag["placeholder"] else name


def say(text: str, err: bool = False) -> None:
    """Print lines of plain text, whatever the names in them and the console's encoding."""
    stream = sys.stderr if err else sys.stdout
    text = "".join(letter if letter == "\n" else shown(letter) for letter in for_caller(text))
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}", err=True)
