"""Correlating the columns of a view with any scores of its rows, a block at a time."""

import numpy as np

from .._core.centered import Centered
from .._core.column_stats import update_columns
from .._core.correlation import EXPLAINED
from .._core.linalg import Array, inverse_root, whitener
from .._core.matrices import to_dense
from .._inputs.pairs import PairedData


def confound_basis(data: PairedData, confounds: tuple[int, ...]) -> Array:
    """Return the confounds as uncorrelated columns of mean 0 and variance 1."""
    if not confounds:
        return np.zeros((len(data), 0))
    values = np.vstack([to_dense(rows.views[0][:, list(confounds)]) for rows in data.chunks()])
    shares = _shares(data)
    values -= values[0]
    values -= shares @ values
    return values @ whitener(values.T @ (shares[:, None] * values), EXPLAINED)


def partial_loadings(
    data: PairedData, side: int, scores: Array, confounds: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return each column's correlation with each score given the confounds, and which vary."""
    basis, shares = confound_basis(data, confounds), _shares(data)
    scores = scores - shares @ scores
    scores -= basis @ (basis.T @ (shares[:, None] * scores))
    targets = shares[:, None] * np.hstack([scores * inverse_root(shares @ scores**2), basis])
    covariance = np.zeros((data.widths[side], targets.shape[1]))
    columns, origin, start = None, None, 0
    for rows in data.chunks():
        block, own = rows.views[side], slice(start, start := start + len(rows))
        share = shares[own].sum()
        columns = update_columns(
            columns, [block], shares[own] / share, share / shares[:start].sum()
        )[0]
        # The targets sum to 0, so any origin near the mean will do.
        origin = columns.mean if origin is None else origin
        covariance += Centered.about([block], origin).tdot(targets[own])
    assert columns is not None
    with_scores, with_confounds = np.hsplit(covariance, [scores.shape[1]])
    variance = columns.variance - np.square(with_confounds).sum(axis=1)
    varying = variance > EXPLAINED * columns.variance
    return np.clip(with_scores * inverse_root(variance * varying)[:, None], -1.0, 1.0), varying


def _shares(data: PairedData) -> Array:
    weights = np.ones(len(data)) if data.weights is None else data.weights[data.positions()]
    return weights / weights.sum()
