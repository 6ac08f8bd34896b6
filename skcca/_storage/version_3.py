"""The migration from format version 3 to version 4, from dicts to dicts.

Version 4 keeps each column's extremes, the units of each view's ridge, and what a model predicts.
It also stores the solution, which ``solution_3.py`` finds for an earlier pickle.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .plain import Array, Plain, record, rewrite

#: Extremes that were never recorded are put this many standard deviations from the mean.
_REACH = 3.0


def migrate(model: Plain) -> Plain:
    """Return a model of version 3 in version 4."""
    rules = {
        "model": lambda old: old | {"is_checkpoint": True},
        "target": lambda old: (
            old | {"predicts": "numbers" if old["classes"] is None else "classes"}
        ),
        "rows": lambda old: old | {"ends": ()},
        "coding settings": lambda old: old | {"predicts": "either"},
        "coding state": lambda old: old | {"trials": _trials(old["trials"])},
        "compact coder": lambda old: old | {"regressor": None},
        "fences": lambda old: old | {"counts": np.ones(len(old["columns"]))},
        "tally": _tally,
        "summary": _summary,
        "moments": _moments,
        "sparse moments": _sparse_moments,
        "ridge problem": lambda old: old | {"scales": (old["scale"],) * 2},
        "view solution": lambda old: old | {"penalty": np.zeros(len(old["std"]))},
        "solution": _solution,
        "compact pair": _compact_pair,
        "compact gaussian": _compact_pair,
        "columns": lambda old: old | {"extremes": _extremes(old["mean"], old["variance"])},
        "stream state": lambda old: old | {"n_outliers": len(old["outliers"])},
        "sketch": _sketch,
        "stream": _stream,
        "joint maps": _joint_maps,
    }
    migrated: Plain = rewrite(model, rules)
    return migrated


def migrate_parameters(attributes: Plain, model: Plain | None) -> Plain:
    """Tell a model that read labels to classify, and give ridges their numbers.

    Those are a stream's for "auto", and 1 for the views that a dict left out. A compact copy
    takes its ``correlation_power`` into ``model``.
    """
    if model and model["compact"] and (power := attributes.get("correlation_power")):
        model["compact"]["factors"] = (abs(model["compact"]["correlations"]) ** power,) * 2
    if model and model["schema"]["y"]["classes"] is not None:
        attributes = attributes | {"target_type": "labels"}
    if model and (state := model["state"]) and "metric_rank" in state.get("settings", ()):
        ridges = zip(("k1", "k2"), state["settings"]["ridges"], strict=True)
        attributes = attributes | {name: k for name, k in ridges if attributes[name] == "auto"}
    if not (model and isinstance(attributes.get("ridge"), Mapping)):
        return attributes
    schema = model["schema"]
    has_y = bool(schema["y"]["layout"]["width"] or schema["y"]["classes"] is not None)
    names = *schema["partition"]["names"], *("y",) * has_y
    return attributes | {"ridge": dict.fromkeys(names, 1.0) | dict(attributes["ridge"])}


def _summary(old: Plain) -> Plain:
    """Dense rows were told by a ``review_bytes`` of 0."""
    limit = old["review_bytes"]
    return old | {"measured": (), "are_sparse": limit > 0, "review_bytes": limit or 2**20}


def _tally(old: Plain) -> Plain:
    return old | {"are_counts": old["typical_weight"] >= 1 and old["weight"] % 1 == 0}


def _sketch(old: Plain) -> Plain:
    """A sketch that kept its cross-covariance was an exact start, which is now a subspace."""
    if old["cross"] is None:
        return old | {"share": 1.0}
    x, y = (view["metric"]["covariance"] for view in old["views"])
    return record(
        "subspace",
        directions=(None, None),
        covariance=np.block([[x, old["cross"]], [old["cross"].T, y]]),
        weights=tuple(view["weights"] for view in old["views"]),
        continuous=old["continuous"],
        share=1.0,
        expected=old["values"],
        age=1.0,
    )


def _stream(old: Plain) -> Plain:
    """A stochastic stream's "auto" ridge was half of a view's winsorised total variance."""
    settings, solution = old["settings"], old["solution"]
    if settings["record"] != "stochastic settings":
        return old
    ridges = list(settings["ridges"])
    for side, view in enumerate(solution["views"] if solution else ()):
        if ridges[side] == "auto":
            weight, usual = (
                solution["tally"]["weight"],
                min(solution["tally"]["typical_weight"], 1.0),
            )
            live = np.sort(view["std"][view["std"] > 0])[::-1] ** (0 if settings["scale"] else 2)
            total = np.minimum(live, live[min(len(live) // 2, 19)]).sum()
            ridges[side] = float(0.5 * total * (weight - usual) * usual / weight)
    changes = {"ridges": tuple(ridges), "scales": (settings["scale"],) * 2, "share": 1.0}
    solution = solution and solution | {"ridges": tuple(ridges)}
    return old | {"settings": settings | changes, "solution": solution}


def _trials(old: Plain | None) -> Plain | None:
    """Drop the rows that were not filled, and make the labels one-hot."""
    if old is None or not (filled := old["weights"] > 0).any():
        return None
    targets = 1.0 * (old["labels"][filled, None] == np.arange(old["linear"].shape[1]))
    return (
        old
        | {key: old[key][filled] for key in ("linear", "coded", "weights")}
        | {"targets": targets}
    )


def _extremes(mean: Array, variance: Array) -> Array:
    return mean[:, None] + np.sqrt(np.maximum(variance, 0.0))[:, None] * [-_REACH, _REACH]


def _moments(old: Plain) -> Plain:
    variance = np.diag(old["scatter"]) / old["tally"]["weight"]
    return old | {"extremes": _extremes(old["mean"], variance)}


def _sparse_moments(old: Plain) -> Plain:
    """A sparse column runs from 0 to about its mean square over its mean."""
    extremes, n_views = [], len(old["origins"])
    for view, (origin, offset) in enumerate(zip(old["origins"], old["offsets"], strict=True)):
        block = old["blocks"][view * n_views - view * (view - 1) // 2]
        squares = sparse.csr_array(block["arrays"], shape=block["shape"]).diagonal()
        squares = squares / old["tally"]["weight"]
        usual = np.divide(squares, offset, out=np.zeros_like(offset), where=offset > 0)
        from_zero = np.column_stack([0 * usual, usual])
        about_mean = _extremes(origin + offset, squares - offset**2)
        extremes.append(np.where(((origin == 0) & (offset > 0))[:, None], from_zero, about_mean))
    return old | {"extremes": tuple(extremes)}


def _solution(old: Plain) -> Plain:
    """Only a stochastic stream stored one."""
    diagnostics = record(
        "diagnostics", solver="", n_iter=1, residuals=np.zeros(0), converged=True, by_chance=False,
        unresolved=(), sampled=False, n_outliers=old["n_outliers"], warning=old["warning"],
    )  # fmt: skip
    absent = dict.fromkeys(("consensus", "importances", "expected", "likelihood", "corrected"))
    return old | absent | {"values": old["singular_values"], "diagnostics": diagnostics}


def _linear_model(old: Plain, readout: Plain | None, **changes: Any) -> Plain:
    lazy = readout and record("lazy", value=readout)
    absent = {"consensus": None, "factors": (), "likelihood": None}
    return old | absent | {"record": "linear model", "readout": lazy} | changes


def _compact_pair(old: Plain) -> Plain:
    slopes, classifier = (old[key] and old[key]["value"] for key in ("y_slopes", "discriminant"))
    readout = record("fixed readout", y_slopes=slopes, classifier=classifier)
    if "rho" not in old:
        return _linear_model(old, readout)
    likelihood = record("likelihood", marginals=old["marginals"], rho=old["rho"])
    return _linear_model(old, readout, likelihood=likelihood)


def _joint_maps(old: Plain) -> Plain:
    """The projections of X's views now subtract the confounds themselves."""
    views, confounds, of_confounds = (
        list(old["projections"]),
        old["confounds"],
        old["confound_weights"],
    )
    for a, view in enumerate(views[: len(old["first_columns"])]):
        order = np.argsort(columns := np.concatenate([view["columns"], confounds]))
        weights = np.vstack([view["weights"], of_confounds[a]])
        views[a] = view | {"columns": columns[order], "weights": weights[order]}
    consensus = record("consensus", **{key: old[key] for key in ("first_columns", "mixes", "gram")})
    readout = record(
        "consensus readout", consensus=consensus, y_cross=old["y_cross"], samples=old["tally"]
    )
    if old["left_out"]:
        readout = record("views readout 3", moments=old["left_out"]["value"])
    has_y, width = len(views) > len(old["first_columns"]), old["mixes"].shape[1]
    found = record("confounds", columns=confounds, y_weights=of_confounds[-1] * has_y)
    return _linear_model(
        old,
        readout,
        projections=tuple(views),
        correlations=old["gram"].diagonal(width)[:width],
        confounds=found if len(confounds) else None,
        consensus=consensus,
    )
