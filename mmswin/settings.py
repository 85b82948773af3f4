"""A config's plain values: walking them, and parsing those that a checkpoint carries."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

Settings = dict[str, Any]


def kind(settings: Mapping[str, Any]) -> str:
    """A type's name, without its scope."""
    return str(settings.get("type")).rpartition(".")[2]


def nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config value, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item)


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
