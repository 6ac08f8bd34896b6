"""Marking the records that a pickle holds, and the parts of them that are computed late."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
#: By its tag, each stored record's class, and the field that each stored key stands for.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {}
TAGS: dict[type, str] = {}


def stored(tag: str, without: str = "", **renamed: str) -> Callable[[_T], _T]:
    """Let pickles hold a dataclass or a named tuple under a tag, ``without`` some of its fields.

    A field that was renamed keeps its stored key if it is given as ``key="field"``. Any other
    change to the fields, or to what one means, needs a new format version and a migration.
    """

    def register(cls: Any) -> Any:
        names = getattr(cls, "_fields", None) or [f.name for f in fields(cls) if f.init]
        plain = (name for name in names if name not in (*without.split(), *renamed.values()))
        RECORDS[tag] = cls, {name: name for name in plain} | renamed
        TAGS[cls] = tag
        return cls

    return register


class Lazy(Generic[_T]):
    """A costly part of a model, which is computed when it is first needed or is stored.

    Unlike a ``cached_property``, it survives ``replace``, and a loaded record can be given it.
    """

    def __init__(self, compute: Callable[[], _T]) -> None:
        self._source: Callable[[], _T] | tuple[_T] = compute

    @classmethod
    def of(cls, value: _T) -> "Lazy[_T]":
        """Hold a value that is known."""
        lazy = cls(lambda: value)
        lazy.get()
        return lazy

    def get(self) -> _T:
        """Return the value, and let go of what it was computed from."""
        if not isinstance(source := self._source, tuple):
            source = self._source = (source(),)
        return source[0]
