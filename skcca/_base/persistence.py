"""The pickle format: a version, the parameters, and the model as arrays and built-in types.

To change a stored record, raise ``FORMAT_VERSION`` and add a function to ``MIGRATIONS``
that rewrites the plain form of the version before. A new constructor argument, or a new
field with a default, needs neither: it takes its default.
"""

import inspect
from typing import Any

from .._core.records import from_plain, to_plain
from .._storage import version_1

FORMAT_VERSION = 2
MIGRATIONS = {
    1: lambda state: state | {"model": state["model"] and version_1.migrate(state["model"])}
}


class VersionedPickle:
    """Stores an estimator's attributes without naming any private class."""

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        model = attributes.pop("_model", None)
        return {
            "format_version": FORMAT_VERSION,
            "attributes": attributes,
            "model": to_plain(model),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get("format_version")
        if not isinstance(version, int) or version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format version {version}, and this "
                f"release of skcca reads versions up to {FORMAT_VERSION}. Upgrade skcca to load it."
            )
        for old in range(version, FORMAT_VERSION):
            state = MIGRATIONS[old](state)
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                setattr(self, name, parameter.default)
        vars(self).update(state["attributes"])
        if state["model"] is not None:
            vars(self)["_model"] = from_plain(state["model"])
