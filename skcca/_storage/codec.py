"""Pickles hold a format version, the parameters, and the records as arrays and built-in types.

Each record declares its own stored keys, with :func:`skcca._core.records.stored`.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from .._core.records import RECORDS, TAGS, Lazy
from .._core.warn import silence
from .._version import __version__
from . import version_1, version_2, version_3
from .plain import Plain, record, rewrite

FORMAT_VERSION = 4
#: Each takes a stored model from its version to the next.
MIGRATIONS = {1: version_1.migrate, 2: version_2.migrate, 3: version_3.migrate}
#: Until these versions, a pickle held no solution. The function for each finds it, for an estimator
#: that has just been loaded. That takes the solvers, so ``solution_3.py`` enters it here.
SOLVING: dict[int, Callable[[Any, Plain], Any]] = {}


def dump(attributes: dict[str, Any], learned: Any, solution: Any) -> Plain:
    """Return what an estimator's pickle holds."""
    versions = {"format_version": FORMAT_VERSION, "skcca_version": __version__}
    return versions | {
        "attributes": attributes,
        "model": encode(learned),
        "solution": encode(solution),
    }


def load(cls: type, stored: Plain) -> tuple[dict[str, Any], Any, Any]:
    """Return a pickle's attributes, what it had learned, and any solution.

    Newer arguments get their defaults.
    """
    version, model = stored.get("format_version"), stored.get("model")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"This {cls.__name__} was stored in format version {version}, and skcca {__version__} "
            f"reads versions up to {FORMAT_VERSION}. Upgrade skcca to "
            f"{stored.get('skcca_version', 'the latest release')} to load it."
        )
    for old in range(version, FORMAT_VERSION):
        model = model and MIGRATIONS[old](model)
    parameters = inspect.signature(cls).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    attributes = stored["attributes"]
    if version < 3:
        attributes = version_2.migrate_parameters(attributes, defaults)
    if version < 4:
        attributes = version_3.migrate_parameters(attributes, model)
    return defaults | attributes, *decode((model, stored.get("solution")))


def solved_as_then(estimator: Any, stored: Plain) -> Any:
    """Return the solution that an estimator's own release would have found, if it is an old one."""
    if solve := SOLVING.get(stored["format_version"]):
        with silence(), suppress(ValueError, TypeError):  # too few rows, or wrong parameters
            return solve(estimator, stored["model"])
    return None


def encode(value: Any) -> Any:
    """Turn a tree of records into dicts, tuples, arrays and scalars."""
    if tag := TAGS.get(type(value)):
        keys = RECORDS[tag][1].items()
        return record(tag, **{key: encode(getattr(value, name)) for key, name in keys})
    if isinstance(value, Lazy):
        return record("lazy", value=encode(value.get()))
    if sparse.issparse(value):
        arrays = value.data, value.indices, value.indptr
        return record("csr", arrays=arrays, shape=tuple(map(int, value.shape)))
    if isinstance(value, tuple):
        return tuple(map(encode, value))
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any) -> Any:
    """Undo :func:`encode`."""

    def as_record(stored: Plain) -> Any:
        cls, keys = RECORDS[stored["record"]]
        return cls(**{name: stored[key] for key, name in keys.items()})

    others = {
        "lazy": lambda stored: Lazy.of(stored["value"]),
        "csr": lambda stored: sparse.csr_array(stored["arrays"], shape=stored["shape"]),
    }
    return rewrite(value, dict.fromkeys(RECORDS, as_record) | others)
