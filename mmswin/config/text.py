"""A config as Python text that reads back as the same values.

mmengine's ``pretty_text`` cannot serve. It does not escape keys, so a quote in one becomes code. It
writes infinity as an undefined name. And a config file is a template, in which a class called
``{{$HOME:x}}`` would be replaced.
"""

import keyword
import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from mmengine.config import Config

_WIDTH, _INDENT = 100, "    "
# What people edit comes first, and the data settings refer to it by name.
_VARIABLES = ("data_root", "metainfo", "train_pipeline", "test_pipeline")
_FIRST = ("default_scope", *_VARIABLES, "model", "data_preprocessor")


class ReadableConfig(Config):
    """A config whose ``pretty_text``, which work folders, logs and checkpoints hold, is ours."""

    @classmethod
    def of(cls, cfg: Config) -> "ReadableConfig":
        readable = cls.__new__(cls)
        readable.__setstate__(cfg.__getstate__())
        return readable

    def set_comment(self, lines: Sequence[str]) -> None:
        self.__dict__["_comment"] = list(lines)

    def get_comment(self) -> list[str]:
        return self.__dict__.get("_comment", [])

    @property
    def pretty_text(self) -> str:
        return config_text(self.to_dict(), self.get_comment())


def config_text(settings: Mapping[str, Any], comment: Sequence[str] = ()) -> str:
    # Twice, since one pass over "{{{" leaves a pair.
    lines = [f"# {line}".replace("{{", "{ {").replace("{{", "{ {").rstrip() for line in comment]
    variables = {name: settings[name] for name in _VARIABLES if settings.get(name)}
    was_long = bool(lines)
    for key in sorted(
        settings, key=lambda key: _FIRST.index(key) if key in _FIRST else len(_FIRST)
    ):
        known = variables if key.endswith("_dataloader") else {}
        text = _formatted(settings[key], f"{key} = ", "", known)
        lines += [""] * (was_long or ("\n" in text and bool(lines))) + [text]
        was_long = "\n" in text
    return "\n".join(lines) + "\n"


def _formatted(value: Any, start: str, indent: str, variables: Mapping[str, Any]) -> str:
    """``start`` and the value: on one line if that fits, else with its items on their own."""
    line = f"{indent}{start}{_flat(value, variables)}"
    if len(line) < _WIDTH or not isinstance(value, dict | list | tuple) or _name(value, variables):
        return line
    opening, items, closing = _parts(value)
    inner = indent + _INDENT
    rows = [f"{_formatted(item, key, inner, variables)}," for key, item in items]
    if not any(key or isinstance(item, dict) for key, item in items):
        rows = _filled(rows)
    return "\n".join([f"{indent}{start}{opening}", *rows, f"{indent}{closing}"])


def _filled(rows: list[str]) -> list[str]:
    lines = rows[:1]
    for row in rows[1:]:
        if len(joined := f"{lines[-1]} {row.lstrip()}") <= _WIDTH:
            lines[-1] = joined
        else:
            lines.append(row)
    return lines


def _flat(value: Any, variables: Mapping[str, Any]) -> str:
    if name := _name(value, variables):
        return name
    if isinstance(value, dict | list | tuple):
        opening, items, closing = _parts(value)
        inside = ", ".join(key + _flat(item, variables) for key, item in items)
        return opening + inside + "," * (isinstance(value, tuple) and len(value) == 1) + closing
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    text = repr(value)
    return text.replace("{", r"\x7b") if isinstance(value, str) and "{{" in text else text


def _name(value: Any, variables: Mapping[str, Any]) -> str | None:
    alike = (name for name, known in variables.items() if type(known) is type(value))
    return next((name for name in alike if variables[name] == value), None)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    """The opening bracket, each item with the text before it, and the closing bracket."""
    if not isinstance(value, dict):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening, [("", item) for item in value], closing
    if all(str(key).isascii() and str(key).isidentifier() for key in value) and not any(
        map(keyword.iskeyword, value)
    ):
        return "dict(", [(f"{key}=", item) for key, item in value.items()], ")"
    return "{", [(f"{_flat(key, {})}: ", item) for key, item in value.items()], "}"


def wrapped(lines: Sequence[str], hanging: int) -> list[str]:
    """Lines that fit a comment, continued under their text."""
    options: Any = {"break_long_words": False, "break_on_hyphens": False}
    return [
        part
        for line in lines
        for part in textwrap.wrap(line, _WIDTH - 2, subsequent_indent=" " * hanging, **options)
    ]


def leading_comment(text: str) -> list[str]:
    return [line[2:] for line in takewhile(lambda line: line.startswith("#"), text.splitlines())]


def saved_path(cfg: Config) -> Path:
    """Where training saves its config."""
    return Path(cfg.work_dir, f"{Path(cfg.filename or 'config').stem}.py")
