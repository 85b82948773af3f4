"""A config's plain values: walking them, and parsing those that a checkpoint carries."""

import ast
import json
from collections.abc import Iterator, Mapping
from typing import Any

Settings = dict[str, Any]


def kind(settings: Mapping[str, Any]) -> str:
    """A type's name, without its scope."""
    return str(settings.get("type")).rpartition(".")[2]


def nested(value: Any) -> Iterator[Any]:
    """Every dict, list and tuple in a config value, outermost first. Each may be edited in turn."""
    if isinstance(value, dict | list | tuple):
        yield value
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from nested(item)


def nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    return (each for each in nested(value) if isinstance(each, dict))


def flattened(value: Any, *path: object) -> Settings:
    """Each setting under its name for ``--cfg-options``, as it would read back from JSON."""
    is_list_of_dicts = isinstance(value, list | tuple) and any(isinstance(v, dict) for v in value)
    if not (is_list_of_dicts or isinstance(value, dict)):
        return {".".join(map(str, path)): json.loads(json.dumps(value, default=str))}
    items = enumerate(value) if is_list_of_dicts else value.items()
    return {name: leaf for key, item in items for name, leaf in flattened(item, *path, key).items()}


def differing_keys(then: Settings, now: Settings) -> list[str]:
    """Of two ``flattened`` configs. A missing setting equals None."""
    return [key for key in then | now if then.get(key) != now.get(key)]


def read_settings(text: object, unknown: object = None) -> Settings:
    """The values in a checkpoint's config, which is parsed and never run.

    ``unknown`` stands for each value that only running the text could give.
    """
    settings: Settings = {}

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Name(id=name):
                return settings.get(name, unknown)
            case ast.List(elts=items):
                return [value(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(value(item) for item in items)
            case ast.Dict(keys=keys, values=values):
                return dict(zip(map(value, keys), map(value, values), strict=True))
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {each.arg or unknown: value(each.value) for each in keywords}
            case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value=str(number))]):
                return float(number)
        try:
            return ast.literal_eval(node) if node else unknown
        except (ValueError, TypeError):
            return unknown

    try:
        for statement in ast.parse(text).body if isinstance(text, str) else []:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                settings[statement.targets[0].id] = value(statement.value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}
    return settings
