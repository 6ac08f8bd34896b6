"""The correlation of paired scores, which is every CCA estimator's ``score``."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .column_stats import without_rounding_noise
from .linalg import Array, Matrix, column_dot, inverse_root, whitener
from .rows import Rows

#: Confounds explain a column, or each other, if they leave less than this share of the variance.
EXPLAINED = 1e-11


def paired_correlations(
    a: Array, b: Array, weights: Array | None = None, names: Sequence[str] = ("X", "y")
) -> Array:
    """Return the correlation of each column of ``a`` with the same column of ``b``.

    A constant column, such as a component beyond the rank, gives 0. It is an error if
    that would be the whole answer.
    """
    weights = np.full(len(a), 1 / len(a)) if weights is None else weights / weights.sum()
    if len(a) < 2:
        raise ValueError(
            "A correlation needs at least 2 rows with positive weight; got 1 sample. Use "
            "folds of several rows. For leave-one-out, score the predictions, as with "
            "scoring='neg_mean_squared_error' or 'accuracy'."
        )
    standard = []
    for name, scores in zip(names, (a, b), strict=True):
        centred = scores - scores[0]
        centred -= weights @ centred
        variance = without_rounding_noise(weights @ centred**2, 16 * scores[0], 1.0)
        if not variance.any():
            raise ValueError(
                f"The scores of {name} are constant on these rows, so their correlation is "
                "undefined. Give rows that vary: shuffle the folds, or for labels use "
                "StratifiedKFold."
            )
        standard.append(centred * inverse_root(variance))
    return np.clip(weights @ (standard[0] * standard[1]), -1.0, 1.0)


def summed_correlation(
    scores: Callable[[Sequence[Matrix]], Sequence[Array]], chunks: Iterable[Rows]
) -> float:
    """Return the sum, over components, of the correlation of both views' ``scores``."""
    parts = [(*scores(rows.views), rows.weights) for rows in chunks]
    x_scores, y_scores, weights = map(np.concatenate, zip(*parts, strict=True))
    return float(paired_correlations(x_scores, y_scores, weights).sum())


def linked_correlations(
    scores: Sequence[Array], names: Sequence[str], pairs: Sequence[tuple[int, int]], weights: Array
) -> Array:
    """Return each component's mean correlation over some pairs of views.

    Scores are NaN where a row lacks a view. A pair counts if two rows have both of its views.
    """
    found = []
    for a, b in pairs:
        rows = ~np.isnan(scores[a][:, 0] + scores[b][:, 0])
        if rows.sum() > 1 or len(rows) == 1:
            shared = scores[a][rows], scores[b][rows], weights[rows]
            found.append(paired_correlations(*shared, (names[a], names[b])))
    if not found:
        raise ValueError(
            "No linked pair of views has two rows in common, so there is no correlation to score. "
            "Give rows with more of their views."
        )
    return np.mean(found, axis=0)


def partial_correlations(a: Array, b: Array, confounds: Array) -> Array:
    """Return the correlation of each column of ``a`` with each of ``b``, given the confounds.

    It is NaN for a column of which they leave nothing.
    """
    shifted = (rows - rows[0] for rows in (a, b, confounds))
    a, b, confounds = (rows - rows.mean(axis=0) for rows in shifted)
    basis, units = confounds @ whitener(confounds.T @ confounds, EXPLAINED), []
    for rows in (a, b):
        left = rows - basis @ (basis.T @ rows)
        squares = column_dot(left, left)
        varies = squares > EXPLAINED * column_dot(rows, rows)
        units.append(left / np.sqrt(np.where(varies, squares, np.nan)))
    return np.clip(units[0].T @ units[1], -1.0, 1.0)
