"""Immutable state records, and their storage as arrays and built-in types.

Everything that an estimator learns lives in records that are replaced, never changed. An
update is therefore all or nothing, and reading a model cannot disturb it.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

_T = TypeVar("_T", bound=type)
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


def stored_as(tag: str) -> Callable[[_T], _T]:
    """Register a dataclass for storage. The tag and field names are part of the format."""

    def register(cls: _T) -> _T:
        _CLASSES[tag] = cls
        _TAGS[cls] = tag
        return cls

    return register


def to_plain(value: Any) -> Any:
    """Turn a tree of records into dicts, tuples, arrays and scalars."""
    if type(value) in _TAGS:
        content = {f.name: to_plain(getattr(value, f.name)) for f in fields(value) if f.init}
        return {"record": _TAGS[type(value)], **content}
    if sparse.issparse(value):
        arrays = (value.data, value.indices, value.indptr)
        return {"record": "csr", "arrays": arrays, "shape": tuple(map(int, value.shape))}
    if isinstance(value, tuple):
        return tuple(to_plain(item) for item in value)
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any) -> Any:
    """Rebuild what :func:`to_plain` took apart."""
    if isinstance(value, tuple):
        return tuple(from_plain(item) for item in value)
    if not isinstance(value, dict) or "record" not in value:
        return value
    content = {name: from_plain(item) for name, item in value.items() if name != "record"}
    if value["record"] == "csr":
        return sparse.csr_array(content["arrays"], shape=content["shape"])
    return _CLASSES[value["record"]](**content)
