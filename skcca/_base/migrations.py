"""Rewriting the records of earlier format versions, in their plain form."""

from collections.abc import Callable, Mapping
from typing import Any

from .._solvers.stochastic.version_1 import stream_from_1

Plain = dict[str, Any]


def _rewritten(value: Any, rules: Mapping[str, Callable[[Plain], Plain]]) -> Any:
    """Apply the rule for its tag to each record of a tree, innermost first."""
    if isinstance(value, tuple):
        return tuple(_rewritten(item, rules) for item in value)
    if not isinstance(value, dict) or "record" not in value:
        return value
    record = {name: _rewritten(item, rules) for name, item in value.items()}
    return rules[record["record"]](record) if record["record"] in rules else record


def _rows_from_1(rows: Plain) -> Plain:
    return {"record": "rows", "views": (rows["x"], rows["y"]), "weights": rows["weights"]}


def _summary_from_1(summary: Plain) -> Plain:
    """Mark waiting rows that are sparse, for review with the next batch."""
    views = (view for rows in summary["pending"] for view in rows["views"])
    return summary | {"review_bytes": int(any(isinstance(view, dict) for view in views))}


def _search_from_1(search: Plain) -> Plain:
    return search | {"solver": "dense", "tol": 0.0, "max_iter": 1}


def _coding_from_1(settings: Plain) -> Plain:
    return settings | {"label_contrast": True, "from_version_1": True}


def _model_from_1(model: Plain) -> Plain:
    if model["state"]["record"] != "stochastic stream":
        return model
    return model | {"fixed": (*model["fixed"], ("metric_rank", "auto"))}


def _from_version_1(state: Plain) -> Plain:
    rules = {
        "rows": _rows_from_1,
        "summary": _summary_from_1,
        "ridge search": _search_from_1,
        "stochastic stream": stream_from_1,
        "coding settings": _coding_from_1,
        "model": _model_from_1,
    }
    return state | {"model": _rewritten(state["model"], rules)}


#: Each entry takes a stored estimator of that version to the next.
MIGRATIONS: dict[int, Callable[[Plain], Plain]] = {1: _from_version_1}
