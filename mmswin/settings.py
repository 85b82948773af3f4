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


def read_settings(text: object) -> dict[str, Any]:
    """The plain values in a checkpoint's config, which is parsed and never run."""
    try:
        statements = ast.parse(text).body if isinstance(text, str) else []
        settings: dict[str, Any] = {}
        for statement in statements:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                settings[statement.targets[0].id] = _value(statement.value, settings)
        return settings
    except (SyntaxError, ValueError, RecursionError):
        return {}


def _value(node: ast.expr, known: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return known.get(node.id)
    if isinstance(node, ast.List | ast.Tuple):
        items = [_value(item, known) for item in node.elts]
        return items if isinstance(node, ast.List) else tuple(items)
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict":
        return {each.arg: _value(each.value, known) for each in node.keywords}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
