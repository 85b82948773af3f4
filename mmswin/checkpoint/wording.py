"""Keeping lists of keys short in messages."""

from collections.abc import Iterable


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def modules(keys: Iterable[str], limit: int = 6) -> str:
    """The top-level modules that the keys belong to."""
    return some((key.partition(".")[0] for key in keys), limit)
