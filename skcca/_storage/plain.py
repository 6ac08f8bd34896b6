"""The stored form of a model: a tree of tuples and of dicts with a ``"record"`` tag."""

from collections.abc import Callable, Mapping
from typing import Any

Plain = dict[str, Any]


def record(tag: str, **content: Any) -> Plain:
    """Return a stored record."""
    return {"record": tag, **content}


def rewrite(value: Any, rules: Mapping[str, Callable[[Plain], Any]]) -> Any:
    """Return a copy of a tree in which each record, innermost first, has passed its tag's rule."""
    if isinstance(value, tuple):
        return tuple(rewrite(item, rules) for item in value)
    if not isinstance(value, dict) or "record" not in value:
        return value
    content = {key: rewrite(item, rules) for key, item in value.items()}
    return rules[value["record"]](content) if value["record"] in rules else content
