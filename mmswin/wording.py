"""Putting users' names into messages, where they must stay one line of plain text."""

import sys
from collections.abc import Iterable

_LONGEST = 200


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


def first_line(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
