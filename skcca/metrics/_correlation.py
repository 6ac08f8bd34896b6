"""How much correlation and variance a pair of score matrices captures."""

from typing import Any

import numpy as np
from scipy import linalg

from .._core.centered import Centered
from .._core.column_stats import update_columns
from .._core.correlation import EXPLAINED
from .._core.linalg import Array, column_dot, inverse_root, reciprocal, whitener
from .._core.matrices import side_by_side, to_dense
from .._core.scatter import ridge_unit
from .._core.spectrum import kernel
from .._core.warn import warn
from .._inputs.array_api import on_host
from .._inputs.arrays import PairedData
from .._inputs.containers import in_one_order, read_view
from .._inputs.reading import read_new, weighted
from .._inspection import (
    MeasuredView,
    confounds_of,
    final_step,
    has_several_views,
    measured_views,
    paired_scores,
    read_as_fitted,
    ridge_scales,
    unwrap,
    view_scores,
)
from .._ridge.dense import plain_correlations
from .._ridge.solve import Prepared, require_dense_room


def canonical_correlations(A: Any, B: Any, *, sample_weight: Any = None) -> Array:
    """Return the exact canonical correlations between two matrices.

    Parameters
    ----------
    A, B : array-like or sparse matrix of shape (n_samples, n_columns) or (n_samples,)
        Paired rows. They need not be centred or of full rank.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.

    Returns
    -------
    correlations : ndarray of shape (min(rank(A), rank(B)),)
        Largest first.

    Examples
    --------
    >>> from skcca.metrics import canonical_correlations
    >>> canonical_correlations([1.0, 2.0, 3.0, 4.0], [1.0, 3.0, 2.0, 4.0]).round(2)
    array([0.8])
    """
    A, B, sample_weight = in_one_order(A, B, sample_weight)
    data = read_new(_as_columns(A), B, sample_weight, "continuous")[1]
    return _exact_correlations(data)


def proportion_of_correlation_captured(estimator: Any, X: Any, y: Any) -> float:
    """Return the PCC: the correlation in a model's scores, as a share of the most possible.

    It is the sum of the canonical correlations between the two score matrices, over the sum
    of as many of the data's own. It has a scorer's signature, for ``scoring=``.

    Parameters
    ----------
    estimator : estimator
        Fitted, with a ``transform(X, y)`` that returns both views' scores.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.

    Returns
    -------
    pcc : float
        1 for exact CCA of these rows.
    """
    x_scores, y_scores, data = _scores_and_views(estimator, X, y)
    best = _exact_correlations(data, confounds_of(estimator))[: x_scores.shape[1]]
    return float(canonical_correlations(x_scores, y_scores).sum() / best.sum())


def subspace_angles(A: Any, B: Any) -> Array:
    """Return the principal angles between two column spans, accurate even when tiny.

    Parameters
    ----------
    A, B : array-like of shape (n_rows, n_columns) or (n_rows,)
        Bases, such as two models' ``x_weights_``. Columns may have any lengths.

    Returns
    -------
    angles : ndarray of shape (min(rank(A), rank(B)),)
        In radians, largest first, as in :func:`scipy.linalg.subspace_angles`.
    """
    bases = []
    for name, matrix in (("A", A), ("B", B)):
        basis = to_dense(read_view(_as_columns(matrix), name).take(slice(None)))
        if not basis.any():
            raise ValueError(f"{name} is all zero, so it spans no subspace.")
        bases.append(basis * inverse_root((basis**2).sum(axis=0)))
    if len(bases[0]) != len(bases[1]):
        raise ValueError(f"A and B need the same rows; got {len(bases[0])} and {len(bases[1])}.")
    return linalg.subspace_angles(*bases)


def variance_explained(estimator: Any, X: Any, y: Any = None) -> Any:
    """Return the share of each view's variance that each of its own scores explains.

    It is the mean, over the view's varying columns, of their squared correlation with the
    score. Shares add up only where scores are uncorrelated, as they are without a ridge. A
    model's confounds are regressed out of the columns and the scores first.

    Parameters
    ----------
    estimator : estimator
        Fitted, with a ``transform(X, y)`` that returns both views' scores, or a ``MultiviewCCA``.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view, training or held out.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets), default=None
        The second view, or class labels. Only a ``MultiviewCCA`` can do without it.

    Returns
    -------
    x_shares, y_shares : ndarray of shape (n_components,)
        For X and for y. A ``MultiviewCCA`` gives a dict by view, from the rows that have each.
    """
    if has_several_views(unwrap(estimator)[0]):
        (views, confounds), scores = measured_views(estimator, X, y), view_scores(estimator, X, y)
        found = {name: view_loadings(view, confounds, scores[name]) for name, view in views.items()}
        return {
            name: np.square(loadings).sum(axis=0) * reciprocal(varying.sum())
            for name, (loadings, varying) in found.items()
        }
    return _shares(estimator, X, y, crossed=False)


def redundancy(estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """Return the share of each view's variance that each of the *other* view's scores explains.

    For CCA on its training rows this is Stewart and Love's index:
    :func:`variance_explained` times the squared canonical correlation.

    Parameters
    ----------
    estimator : estimator
        Fitted, with a ``transform(X, y)`` that returns both views' scores.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view, training or held out.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.

    Returns
    -------
    x_shares, y_shares : ndarray of shape (n_components,)
        Of X given y's scores, and of y given X's.
    """
    return _shares(estimator, X, y, crossed=True)


def covariance_explained(estimator: Any, X: Any, y: Any) -> Array:
    """Return each pair's share of the views' summed squared covariances, as PLS tools report.

    It is the squared covariance of the pair's scores, for weights of length 1, over the sum of the
    squared covariances of every column of X with every column of y. Columns are in the units of the
    model's ``scale``, less any confounds. Shares add up only at infinite ridges, where they are
    those of the squared singular values of the cross-covariance.

    Parameters
    ----------
    estimator : estimator
        A fitted linear CCA estimator of two views, or a pipeline or search that ends in one.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view, training or held out.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.

    Returns
    -------
    shares : ndarray of shape (n_components,)
        From 0 to 1.
    """
    model, X, y = final_step(estimator, X, y)
    if not hasattr(type(model), "x_weights_"):
        raise TypeError(f"This needs x_weights_, which {type(model).__name__} lacks.")
    weights, data = [model.x_weights_, model.y_weights_], read_as_fitted(model, X, y)
    prepared = Prepared.of(data.statistics().scatter(), ridge_scales(model), confounds_of(model))
    scatter, units = prepared.scatter, [ridge_unit(prepared.scatter.marginals, a) for a in (0, 1)]
    for view, (kept, unit) in enumerate(zip(prepared.columns, units, strict=True)):
        weights[view] = weights[view][kept]
        weights[view] *= inverse_root(reciprocal(unit**2) @ np.square(weights[view]))
    if few := scatter.few_rows():
        a, b = (kernel(rows, rows, unit) for rows, unit in zip(few[0], units, strict=True))
        total = np.sum(a * b)
    else:
        require_dense_room(scatter.marginals.widths, len(data), 0)
        total = units[0] ** 2 @ np.square(scatter.block(0, 1)) @ units[1] ** 2
    return np.square(column_dot(weights[0], scatter.products(weights)[0][1])) * reciprocal(total)


def _scores_and_views(estimator: Any, X: Any, y: Any) -> tuple[Array, Array, PairedData]:
    model, X, y = final_step(estimator, X, y)
    return *paired_scores(model, X, y), read_as_fitted(model, X, y)


def _shares(estimator: Any, X: Any, y: Any, *, crossed: bool) -> tuple[Array, Array]:
    *scores, data = _scores_and_views(estimator, X, y)
    x_shares, y_shares = (
        _explained(data, side, scores[side ^ crossed], confounds_of(estimator)) for side in (0, 1)
    )
    return x_shares, y_shares


def _exact_correlations(data: PairedData, confounds: tuple[int, ...] = ()) -> Array:
    scatter = Prepared.of(data.statistics().scatter(), confounds=confounds).scatter
    require_dense_room(scatter.marginals.widths, len(data), 0)
    correlations, ranks = plain_correlations(scatter)
    if sum(ranks) >= scatter.marginals.samples.n_rows:
        warn(
            f"The views have too many columns for the number of rows (ranks {ranks[0]} and "
            f"{ranks[1]}, with {len(data)} rows), so correlations of 1 are forced whatever the "
            "data. Give more rows, or score a CanonicalRidge with k1 and k2 on held-out rows."
        )
    return correlations


def _as_columns(matrix: Any) -> Any:
    is_vector = (matrix.ndim if hasattr(matrix, "ndim") else np.ndim(matrix)) == 1
    return np.asarray(on_host(matrix))[:, None] if is_vector else matrix


def _explained(data: PairedData, side: int, scores: Array, confounds: tuple[int, ...]) -> Array:
    """Return the mean squared correlation of a view's varying columns with each score."""
    loadings, varying = partial_loadings(data, side, scores, confounds)
    if not varying.any():
        raise ValueError(f"{'Xy'[side]} is constant on these rows: it has no variance to explain.")
    return np.square(loadings[varying]).mean(axis=0)


def confound_basis(data: PairedData, confounds: tuple[int, ...]) -> Array:
    """Return the confounds as uncorrelated columns of mean 0 and variance 1."""
    if not confounds:
        return np.zeros((len(data), 0))
    values = np.vstack([to_dense(rows.views[0][:, list(confounds)]) for rows in data.chunks()])
    shares = _row_weights(data)
    values -= values[0]
    values -= shares @ values
    return values @ whitener(values.T @ (shares[:, None] * values), EXPLAINED)


def partial_loadings(
    data: PairedData, side: int, scores: Array, confounds: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return each column's correlation with each score given the confounds, and which vary."""
    basis, shares = confound_basis(data, confounds), _row_weights(data)
    scores = scores - shares @ scores
    scores -= basis @ (basis.T @ (shares[:, None] * scores))
    targets = shares[:, None] * np.hstack([scores * inverse_root(shares @ scores**2), basis])
    covariance = np.zeros((data.widths[side], targets.shape[1]))
    columns, origin, start = None, None, 0
    for rows in data.chunks():
        block, span = rows.views[side], slice(start, start := start + len(rows))
        share = shares[span].sum()
        columns = update_columns(
            columns, [block], shares[span] / share, share / shares[:start].sum()
        )[0]
        # The targets sum to 0, so any origin near the mean will do.
        origin = columns.mean if origin is None else origin
        covariance += Centered.about([block], origin).tdot(targets[span])
    assert columns is not None
    with_scores, with_confounds = np.hsplit(covariance, [scores.shape[1]])
    variance = columns.variance - np.square(with_confounds).sum(axis=1)
    varying = variance > EXPLAINED * columns.variance
    return np.clip(with_scores * inverse_root(variance * varying)[:, None], -1.0, 1.0), varying


def view_loadings(
    view: MeasuredView, confounds: Array, scores: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return :func:`partial_loadings` of one of several views, on the rows that have it."""
    kept, count = view.present & (True if weights is None else weights > 0), confounds.shape[1]
    if not kept.any():
        return np.zeros((view.rows.shape[1], scores.shape[1])), np.zeros(view.rows.shape[1], bool)
    rows = read_view(side_by_side([confounds, view.rows])[np.flatnonzero(kept)], "X")
    data = weighted((rows,), None if weights is None else weights[kept])
    loadings, varying = partial_loadings(data, 0, scores[kept], tuple(range(count)))
    return loadings[count:], varying[count:]


def _row_weights(data: PairedData) -> Array:
    weights = np.ones(len(data)) if data.weights is None else data.weights[data.positions()]
    return weights / weights.sum()
