"""The migration from format version 2 to version 3, from dicts to dicts.

Version 3 has one record for every kind of stream and one for their running statistics, and keeps a
compact copy's model apart from the state. Its "auto" ridge and its default readout are new.
"""

import re
from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .plain import Plain, column_dot, inverse_root, reciprocal, record, rewrite

_COMPACT = ("compact pair", "compact gaussian", "joint maps", "compact coder")


def migrate(model: Plain) -> Plain:
    """Return a model of version 2 in version 3."""
    rules = {
        "model": _model,
        "layout": lambda old: old | {"labels": old["labels"] and tuple(map(_label, old["labels"]))},
        "schema": lambda old: old | {"imputer": None},
        "compact pair": _linear_model,
        "compact gaussian": _linear_model,
        "joint maps": lambda old: old | {"left_out": None},
        "compact coder": lambda old: old | {"classifier": _lazy(old["classifier"])},
        "ridge search": _ridge_search,
        "sparse moments": _sparse_moments,
        "stochastic statistics": _running_stats,
        "deep inputs": _running_stats,
        "coding state": lambda old: old | {"stats": _running_stats(old)},
        "network settings": lambda old: old | {"shares_weights": not old["follow_version_1"]},
        "stream state": _stream_state,
        "stochastic stream": _stochastic_stream,
        "coding stream": _coding_stream,
        "deep stream": _deep_stream,
    }
    migrated: Plain = rewrite(model, rules)
    return migrated


def migrate_parameters(attributes: Plain, defaults: Plain) -> Plain:
    """Give a linear estimator the parameters with which it predicts as it did."""
    if "readout" not in defaults:
        return attributes

    def renamed(ridge: Any) -> Any:
        if isinstance(ridge, Mapping):
            return {view: renamed(entry) for view, entry in ridge.items()}
        return "oas" if isinstance(ridge, str) and ridge == "auto" else ridge

    ridges = {name: renamed(attributes[name]) for name in {"k1", "k2", "ridge"} & set(attributes)}
    return attributes | ridges | {"readout": "training"}


def _label(old: Any) -> Any:
    """Version 2 kept a label of several levels as the text of its tuple."""
    if isinstance(old, tuple):
        with suppress(SyntaxError, ValueError):
            levels = literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", old[0]))
            if isinstance(levels, tuple) and len(levels) > 1:
                return tuple(map(str, levels))
    return old


def _linear_model(old: Plain) -> Plain:
    return old | {key: _lazy(old[key]) for key in ("y_slopes", "discriminant")}


def _model(old: Plain) -> Plain:
    if old["state"]["record"] in _COMPACT:
        return old | {"state": None, "compact": old["state"]}
    return old | {"compact": None}


def _lazy(value: Any) -> Plain | None:
    return None if value is None else record("lazy", value=value)


def _ridge_search(old: Plain) -> Plain:
    kept = ("n_components", "scale", "confounds", "solver", "tol", "max_iter")
    best = tuple(old["candidates"][old["scores"].argmax()].tolist())
    problem = record("ridge problem", ridges=best, **{key: old[key] for key in kept})
    return old | {"problem": problem}


def _sparse_moments(old: Plain) -> Plain:
    """Take every column to have been in every row, so that none is forgotten too soon."""
    supports = (np.full(len(origin), old["tally"]["weight"]) for origin in old["origins"])
    return old | {"supports": tuple(supports)}


def _running_stats(old: Plain) -> Plain:
    scales = old.get("gauges") or (None, None)
    return record("running stats", samples=old["tally"], columns=old["columns"], scales=scales)


def _stream(old: Plain, **changes: Any) -> Plain:
    return {"solution": None} | old | {"record": "stream"} | changes


def _coding_stream(old: Plain) -> Plain:
    forms = tuple("full" if full else "diagonal" for full in old["settings"]["full_noise"])
    state = old["state"] and old["state"] | {"forms": forms}
    return _stream(old, settings=old["settings"] | {"noise": forms}, state=state)


def _stream_state(old: Plain) -> Plain:
    """Version 2 did not keep the outliers' kinds, and 0 is a kind that no new one has."""
    validation = old["audit"] and _validation(old["audit"], old["iterates"])
    if (iterates := old["iterates"])["record"] == "sketch":
        none = tuple(np.zeros(len(view["mean"]), bool) for view in old["statistics"]["columns"])
        old = old | {"iterates": iterates | {"continuous": none, "cross": None}}
    return old | {"validation": validation, "outliers": (0,) * old["n_outliers"]}


def _validation(audit: Plain, iterates: Plain) -> Plain:
    """Spread the held-out moments over the bins, with as many rows as their variance implies."""
    xx, yy, xy = audit["moments"]
    held_out = expected = xy * inverse_root(xx * yy)
    if any(view["metric"]["record"] == "low-rank metric" for view in iterates.get("views", ())):
        # Theory expects of such a sketch what its training rows show.
        x, y = (column_dot(view["weights"], view["covariance"]) for view in iterates["views"])
        expected = (iterates["values"] * inverse_root(x * y))[: len(xy)]
    n_rows = np.maximum(np.square(1 - held_out**2) * reciprocal(audit["noise"]), 1.0)
    sums = n_rows / 12 * np.array([np.ones_like(xy), xx, yy, xy, expected])
    return record("validation", sums=np.tile(sums, (12, 1, 1)), position=0.0, design_effect=0.0)


def _stochastic_stream(old: Plain) -> Plain:
    settings, solution = old["settings"] | {"solver": old["solver"]}, old["solution"]
    settings["drop_outliers"] = True
    if solution:
        solution = solution | {"n_outliers": old["state"]["n_outliers"], "warning": None}
    state = old["state"]
    if state and old["solver"] == "rsg+" and not settings["scale"]:
        state = state | {"iterates": _in_input_units(state["iterates"], state["statistics"])}
    return _stream(old, settings=settings, state=state, solution=solution)


def _in_input_units(iterates: Plain, stats: Plain) -> Plain:
    """Version 2 measured the lengths of RSG+'s weights in units of the view's mean variance."""
    pairs = zip(iterates["average"]["views"], stats["columns"], strict=True)
    views = tuple(
        view | {"lengths": view["lengths"] / (columns["variance"].mean() or 1.0)}
        for view, columns in pairs
    )
    return iterates | {"average": iterates["average"] | {"views": views}}


def _deep_stream(old: Plain) -> Plain:
    kept = {key: old[key] for key in ("snapshot", "recent", "readout")}
    return _stream(old, state=old["snapshot"] and record("deep state", stats=old["inputs"], **kept))
