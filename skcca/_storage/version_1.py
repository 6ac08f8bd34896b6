"""The migration from format version 1 to version 2, from dicts to dicts.

Version 1 kept the stochastic solvers' model as an average of their iterates. Its formulas are
written out here, so that no later change to a solver can change what an old pickle means.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .plain import (
    EPS,
    Array,
    Plain,
    column_dot,
    eigenpairs,
    inverse_root,
    pad_columns,
    reciprocal,
    record,
    rewrite,
    whitener,
)

#: The keys that version 2 added to each record, with the values that describe a model of version 1.
_ADDED_KEYS: dict[str, Plain] = {
    "schema": {"confounds": None, "partition": None},
    "moments": {"product_eps": EPS},
    "summary": {"input_eps": (), "single": False},
    "ridge search": {"solver": "dense", "tol": 0.0, "max_iter": 1, "confounds": ()},
    "stochastic settings": {"metric_rank": None},
    "stochastic stream": {"solution": None},
    "stream state": {"n_outliers": 0},
    "full metric": {"is_singular": True},
    "view solution": {"columns": None},
    "solution": {"confounds": None},
    "coding settings": {"label_contrast": True, "from_version_1": True},
    "coding state": {"gauges": ()} | dict.fromkeys(("served", "sample", "linear", "trials")),
    "deep inputs": {"gauges": (None, None)},
    "network settings": {"is_gauged": (False, False), "follow_version_1": True},
}


def migrate(model: Plain) -> Plain:
    """Return a model of version 1 in version 2."""
    rules = {
        "rows": lambda old: record("rows", views=(old["x"], old["y"]), weights=old["weights"]),
        "summary": _summary,
        "stochastic stream": _stochastic_stream,
    }
    model = rewrite(model, rules)
    model = rewrite(model, {tag: added.__or__ for tag, added in _ADDED_KEYS.items()})
    if model["state"]["record"] == "stochastic stream":
        model["fixed"] = (*model["fixed"], ("metric_rank", "auto"))
    return model


def _summary(old: Plain) -> Plain:
    """Mark waiting rows that are sparse, so that the next batch reviews how to store them."""
    views = (view for rows in old["pending"] for view in rows["views"])
    return old | {"review_bytes": int(any(isinstance(view, dict) for view in views))}


class _Ridge(NamedTuple):
    """A view's regularised covariance is ``gain * C + share * diag(unit)``."""

    gain: float
    share: float
    unit: Array

    @property
    def strength(self) -> float:
        return self.share / max(self.gain, 1e-14)


class _Pairs(NamedTuple):
    """Canonical pairs as ``mixes`` of each view's averaged weights, with scores of variance 1.

    ``gram`` is the covariance of both views' scores side by side.
    """

    mixes: list[Array]
    gram: Array
    singular_values: Array

    @property
    def correlations(self) -> Array:
        return np.clip(np.diag(self.gram, len(self.singular_values)), -1.0, 1.0)


def _stochastic_stream(stream: Plain) -> Plain:
    """Return a stream whose model, unless rows are waiting, is exactly what it was."""
    if (old := stream["state"]) is None:
        return stream
    settings, views, samples = stream["settings"], old["views"], old["tally"]
    ridges = [
        _ridge(k, view["columns"]["variance"], samples, settings["scale"])
        for k, view in zip(settings["ridges"], views, strict=True)
    ]
    width = settings["n_components"]
    pairs = _best_pairs(old, ridges, width)
    state = record(
        "stream state",
        statistics=record(
            "stochastic statistics",
            tally=samples,
            columns=tuple(view["columns"] for view in views),
        ),
        iterates=_rsg_state(old) if stream["solver"] == "rsg+" else _sketch(old, ridges, width),
        audit=None if stream["history"] else _audit(old, pairs, width),
    )
    is_current = len(pairs.singular_values) and not stream["pending"]
    solution = _solution(old, pairs, width) if is_current else None
    return stream | {"state": state, "solution": solution}


def _dof(samples: Plain) -> float:
    return float(
        max(samples["weight"] - min(samples["typical_weight"], 1.0), EPS * samples["weight"])
    )


def _effective_rows(samples: Plain) -> float:
    return float(samples["weight"] / samples["typical_weight"])


def _ridge(k: float, variance: Array, samples: Plain, scale: bool) -> _Ridge:
    unit = variance if scale else np.full_like(variance, variance.mean())
    scatter = _dof(samples) if scale else unit[0] * samples["weight"]
    if k == 0 or scatter == 0:
        return _Ridge(1.0, 0.0, unit)
    return _Ridge(scatter / (scatter + k), 1 / (1 + scatter / k), unit)


def _halves(old: Plain) -> tuple[slice, slice]:
    """Return where X's and y's scores stand in ``gram``, and in each view's ``covariance``."""
    split = len(old["gram"]) // 2
    return slice(split), slice(split, None)


def _whitener(view: Plain, gram: Array, ridge: _Ridge) -> Array:
    """Whiten a view's averaged weights in the regularised covariance, as it was measured."""
    # Averaging blurs the rank of the Gram matrix, but not that of the view's covariance.
    spanned = view["covariance"] * inverse_root(view["columns"]["variance"])[:, None]
    spanned *= inverse_root(column_dot(spanned, spanned))
    basis = eigenpairs(gram)[1][:, : len(eigenpairs(spanned.T @ spanned, 1e-12)[0])]
    basis = np.eye(len(gram)) if basis.shape[1] == len(gram) else basis
    return basis @ whitener(basis.T @ (ridge.gain * gram + ridge.share * view["lengths"]) @ basis)


def _best_pairs(old: Plain, ridges: list[_Ridge], count: int | None = None) -> _Pairs:
    """Solve canonical ridge within the span of the averaged weights."""
    halves = _halves(old)
    whiteners = list(map(_whitener, old["views"], (old["gram"][h, h] for h in halves), ridges))
    cross = whiteners[0].T @ old["gram"][halves] @ whiteners[1]
    left, values, right = np.linalg.svd(cross, full_matrices=False)
    mixes = [whiteners[0] @ left[:, :count], whiteners[1] @ right[:count].T]
    for mix, half in zip(mixes, halves, strict=True):
        mix *= inverse_root(column_dot(mix, old["gram"][half, half] @ mix))
    both, gains = block_diag(*mixes), ridges[0].gain * ridges[1].gain
    return _Pairs(mixes, both.T @ old["gram"] @ both, values[:count] * np.sqrt(gains))


def _solution(old: Plain, pairs: _Pairs, width: int) -> Plain:
    """Return the pairs as version 1 reported them."""
    root = (old["tally"]["weight"] / _dof(old["tally"])) ** 0.5  # to unbiased variances
    halves, rank, views = _halves(old), len(pairs.singular_values), []
    for view, half, mix in zip(old["views"], halves, pairs.mixes, strict=True):
        std = root * np.sqrt(view["columns"]["variance"])
        weights = view["average"] @ mix * (std > 0)[:, None] / root
        covariance = root * view["covariance"][:, half] @ mix
        mean = view["columns"]["mean"]
        views.append(
            record("view solution", mean=mean, std=std, weights=weights, covariance=covariance)
        )
    signs = _signs(views)
    for view in views:
        for key in ("weights", "covariance"):
            view[key] = pad_columns(view[key] * signs, width)
    white = whitener(pairs.gram[:rank, :rank])
    slopes = pad_columns(root * pairs.mixes[0] @ white @ white.T * signs, width)
    return record(
        "solution",
        views=tuple(views),
        correlations=pad_columns(pairs.correlations, width),
        singular_values=pad_columns(pairs.singular_values, width),
        regressions=tuple(view["covariance"][:, halves[0]] @ slopes for view in old["views"]),
        rank=rank,
        tally=old["tally"],
    )


def _signs(views: list[Plain]) -> Array:
    """Return each pair's sign, which the first of these tests that is not a tie decides."""
    loadings = [(v["covariance"] * reciprocal(v["std"])[:, None]).clip(-1, 1) for v in views]
    first_row, each = (abs(loadings[0]) > 1e-6).argmax(axis=0), np.arange(loadings[0].shape[1])
    tests = np.array([
        *((view**3).sum(axis=0) for view in loadings),
        *(view["mean"] @ view["weights"] for view in views),
        loadings[0][first_row, each],
    ])  # fmt: skip
    return np.where(tests[(abs(tests) > 1e-7).argmax(axis=0), each] < 0, -1.0, 1.0)


def _audit(old: Plain, pairs: _Pairs, width: int) -> Plain:
    """Return the held-out correlations, which rested on about the last quarter of the rows."""
    n_rows, correlations = _effective_rows(old["tally"]) / 4, pad_columns(pairs.correlations, width)
    variances = pad_columns(np.ones((2, len(pairs.correlations))), width)
    weights = [view["average"] @ mix for view, mix in zip(old["views"], pairs.mixes, strict=True)]
    return record(
        "audit",
        columns=tuple(np.arange(len(view)) for view in weights),
        weights=tuple(pad_columns(view, width) for view in weights),
        moments=np.vstack([variances, correlations]),
        noise=np.clip(1 - correlations**2, min(4 / n_rows, 1.0), 1.0) ** 2 / n_rows,
        lag=0.0,
        rise=np.zeros(width),
        rise_noise=np.zeros(width),
        drift=0.0,
    )


def _rsg_state(old: Plain) -> Plain:
    views = tuple(
        record(
            "averaged view", weights=v["average"], covariance=v["covariance"], lengths=v["lengths"]
        )
        for v in old["views"]
    )
    average = record("average", views=views, gram=old["gram"])
    return record("rsg state", factors=old["iterates"], average=average)


def _sketch(old: Plain, ridges: list[_Ridge], n_components: int) -> Plain:
    """Turn the average, spare columns included, into a sketch, and the online PCA into a metric.

    Version 2's step needs weights that are exactly orthonormal in the stored covariance plus the
    ridge. Version 1 averaged its covariance, Gram matrix and lengths over different rows, so they
    disagree. So the weights are orthonormalised, and the covariance is made to agree with them.
    """
    views, iterates = old["views"], old["iterates"]
    width = min(n_components + max(n_components // 2, 12), *(len(v["average"]) for v in views))
    (mixes, values), sketches = _orthonormal_pairs(old, ridges), []
    for side, (view, half, ridge) in enumerate(zip(views, _halves(old), ridges, strict=True)):
        variance, mix = view["columns"]["variance"], mixes[side]
        weights, gram = view["average"] @ mix, mix.T @ old["gram"][half, half] @ mix
        factor = _pca_factor(iterates["metrics"][side], iterates["scales"][side], variance, ridge)
        image = factor @ (factor.T @ weights) + _rest(factor, variance)[:, None] * weights
        white = whitener(weights.T @ image)
        dual, covariance = image @ white @ white.T, view["covariance"][:, half] @ mix
        covariance += dual @ (gram - weights.T @ covariance)
        # A block BFGS update makes the PCA agree too. At a large ridge it knows little else.
        factor = np.hstack([covariance @ whitener(gram), factor - dual @ (weights.T @ factor)])

        sketches.append(
            record(
                "sketch view",
                columns=np.arange(len(weights)),
                weights=pad_columns(weights, width),
                covariance=pad_columns(covariance, width),
                penalty=ridge.strength * ridge.unit,
                metric=_metric(factor, variance),
            )
        )
    noise = 1 / _effective_rows(old["tally"])
    return record("sketch", views=tuple(sketches), values=pad_columns(values, width), noise=noise)


def _orthonormal_pairs(old: Plain, ridges: list[_Ridge]) -> tuple[list[Array], Array]:
    """Return mixes of the averages that are orthonormal with their true lengths, and their values.

    This is Gram-Schmidt with pivoting. At a large ridge some pairs mostly repeat others, and such a
    pair keeps only the share of its value that is new.
    """
    pairs, mixes, grams = _best_pairs(old, ridges), [], []
    values = pairs.correlations
    for view, half, ridge, mix in zip(old["views"], _halves(old), ridges, pairs.mixes, strict=True):
        measured = np.sqrt(1 + ridge.strength * column_dot(mix, view["lengths"] @ mix))
        lengths = view["average"].T @ (ridge.unit[:, None] * view["average"])
        grams.append(old["gram"][half, half] + ridge.strength * lengths)
        mixes.append(mix / measured)
        values = values / measured
    found, kept = [np.zeros_like(mix) for mix in mixes], np.zeros_like(values)
    for column in range(len(values)):
        squares = np.array([column_dot(m, g @ m) for m, g in zip(mixes, grams, strict=True)])
        left = values * np.sqrt(squares.clip(0, 1).prod(axis=0)) * (squares > 1e-8).all(axis=0)
        if left[best := left.argmax()] <= 0:
            break
        kept[column] = left[best]
        for mix, gram, result, square in zip(mixes, grams, found, squares, strict=True):
            result[:, column] = mix[:, best] / np.sqrt(square[best])
            mix -= np.outer(result[:, column], result[:, column] @ gram @ mix)
    return found, kept


def _pca_factor(pca: Plain, scale: Array, variance: Array, ridge: _Ridge) -> Array:
    """Turn the eigenpairs of a scaled and regularised covariance into a factor of the plain one."""
    basis = pca["basis"]
    added = column_dot(basis, (ridge.share * ridge.unit * scale**2)[:, None] * basis)
    spectrum = np.maximum(pca["spectrum"] - added, 0.0) / ridge.gain if ridge.gain else 0 * added
    factor = reciprocal(scale)[:, None] * basis * np.sqrt(spectrum)
    room = np.sqrt(variance) * inverse_root(np.square(factor).sum(axis=1))
    return factor * np.minimum(room, 1.0)[:, None]


def _rest(factor: Array, variance: Array) -> Array:
    """Return the variances that a factor of the covariance leaves unexplained."""
    return np.maximum(variance - np.square(factor).sum(axis=1), 0.0)


def _metric(factor: Array, variance: Array) -> Plain:
    """Return version 2's automatic metric. An age of 1 has the next step compute the whitener."""
    if len(factor) > 2048:
        return record("low-rank metric", factor=pad_columns(factor, 32))
    covariance = factor @ factor.T + np.diag(_rest(factor, variance))
    return record("full metric", covariance=covariance, whitener=0 * covariance, age=1.0)
