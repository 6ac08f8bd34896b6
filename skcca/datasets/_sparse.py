"""Gaussian views whose one canonical pair uses a few known columns."""

from itertools import pairwise
from typing import Any

import numpy as np

from .._core.linalg import Array
from .._inputs.params import check_count, check_number, draw_seed


def make_sparse_views(
    n_samples: int = 400,
    n_features: int = 1000,
    *,
    n_nonzero: int = 10,
    correlation: float = 0.9,
    autocorrelation: float = 0.0,
    return_weights: bool = False,
    random_state: Any = None,
) -> tuple[Array, ...]:
    """Draw two Gaussian views that are related only through a few columns of each.

    This is the single canonical pair model of Chen et al. (2013). Every column has variance 1, so
    the signal does not show within a view.

    Parameters
    ----------
    n_samples : int, default=400
        Number of rows.
    n_features : int, default=1000
        Width of each view.
    n_nonzero : int, default=10
        Number of non-zero weights in each view. Their sizes differ by up to a factor of 3.
    correlation : float, default=0.9
        The population's only canonical correlation.
    autocorrelation : float, default=0.0
        Columns ``i`` and ``j`` of a view correlate by this to the power ``abs(i - j)``.
    return_weights : bool, default=False
        Whether to also return the true weights.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the weights and the rows.

    Returns
    -------
    X, y : ndarray of shape (n_samples, n_features)
        The views.
    x_weights, y_weights : ndarray of shape (n_features,)
        They give scores of variance 1. Only if ``return_weights``.

    Examples
    --------
    >>> from skcca.datasets import make_sparse_views
    >>> X, y, u, v = make_sparse_views(100, 50, n_nonzero=3, return_weights=True, random_state=0)
    >>> X.shape, int((u != 0).sum())
    ((100, 50), 3)
    """
    check_count("n_samples", n_samples)
    check_count("n_nonzero", n_nonzero)
    check_count("n_features", n_features, minimum=n_nonzero)
    check_number("correlation", correlation, maximum=1.0)
    check_number("autocorrelation", autocorrelation, maximum=0.999)
    rng, views, weights = np.random.default_rng(draw_seed(random_state)), [], []
    first, own = rng.standard_normal((2, n_samples, 1))
    for scores in (first, correlation * first + np.sqrt(1 - correlation**2) * own):
        used, true = rng.permutation(n_features)[:n_nonzero], np.zeros(n_features)
        true[used] = rng.uniform(1, 3, n_nonzero) * (-1) ** rng.integers(2, size=n_nonzero)
        loadings = autocorrelation ** abs(np.arange(n_features)[:, None] - used) @ true[used]
        spread = np.sqrt(true @ loadings)
        columns = rng.standard_normal((n_features, n_samples))
        for before, column in pairwise(columns):
            column[:] = autocorrelation * before + np.sqrt(1 - autocorrelation**2) * column
        # Given its score, a Gaussian row is its regression on that score plus a free residual.
        weights.append(true / spread)
        views.append(columns.T + (scores - columns.T @ weights[-1][:, None]) * loadings / spread)
    return (*views, *weights) if return_weights else tuple(views)
