"""Gaussian views whose population canonical correlations are known."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from .._core.linalg import Array
from .._inputs.params import check_choice, check_count, check_number, draw_seed

# The planted stream: number of private factors, and the spread of each kind of loading.
_N_PRIVATE, _SHARED_SPREAD, _PRIVATE_SPREAD = 20, 0.1, 0.5


class _View:
    """Draws one view's rows from its shared signals."""

    def __init__(self, width: int, n_signals: int, kind: str, rng: np.random.Generator) -> None:
        self._planted = kind == "planted"
        self._noise_rng, self._private_rng = rng.spawn(2)
        self._shared = rng.standard_normal((n_signals, width))
        if self._planted:
            self._shared *= _SHARED_SPREAD
            self._private = _PRIVATE_SPREAD * rng.standard_normal((_N_PRIVATE, width))
        else:
            self._shared = np.linalg.qr(self._shared.T)[0].T
            self._units = np.exp(rng.uniform(-1, 1, width))

    def draw(self, signals: Array) -> Array:
        rows = self._noise_rng.standard_normal((len(signals), self._shared.shape[1]))
        if self._planted:
            factors = self._private_rng.standard_normal((len(signals), _N_PRIVATE))
            rows += np.hstack([signals, factors]) @ np.vstack([self._shared, self._private])
            return rows
        rows += (signals - rows @ self._shared.T) @ self._shared
        rows *= self._units
        return rows

    def recovery(self) -> Array:
        """Return a square root of the covariance of the signals' best linear estimate."""
        n_signals = len(self._shared)
        if not self._planted:
            return np.eye(n_signals)
        loadings = np.vstack([self._shared, self._private])
        error = np.linalg.inv(np.eye(len(loadings)) + loadings @ loadings.T)
        values, vectors = np.linalg.eigh(np.eye(n_signals) - error[:n_signals, :n_signals])
        return vectors * np.sqrt(np.maximum(values, 0))


class _Population:
    """Draws paired rows, whatever the batches in which they are asked for."""

    def __init__(
        self, widths: tuple[int, int], correlations: Sequence[float], kind: str, random_state: Any
    ) -> None:
        check_choice("kind", kind, ("exact", "planted"))
        check_count("n_features_x", widths[0])
        check_count("n_features_y", widths[1])
        if np.ndim(correlations) != 1 or not 1 <= len(correlations) <= min(widths):
            raise ValueError(
                f"correlations must list from 1 to {min(widths)} values, the narrower view's "
                f"width; got {correlations!r}."
            )
        for value in correlations:
            check_number("Each of correlations", value, maximum=1.0)
        self._rho = np.array(correlations, dtype=float)
        self._rng, *children = np.random.default_rng(draw_seed(random_state)).spawn(3)
        pairs = zip(widths, children, strict=True)
        self._x, self._y = (_View(width, len(self._rho), kind, rng) for width, rng in pairs)

    def draw(self, n_rows: int) -> tuple[Array, Array]:
        first, noise = np.hsplit(self._rng.standard_normal((n_rows, 2 * len(self._rho))), 2)
        second = self._rho * first + np.sqrt(1 - self._rho**2) * noise
        return self._x.draw(first), self._y.draw(second)

    def correlations(self) -> Array:
        cross = self._x.recovery().T * self._rho @ self._y.recovery()
        return np.linalg.svd(cross, compute_uv=False)


def make_paired_views(
    n_samples: int = 1000,
    n_features_x: int = 10,
    n_features_y: int = 10,
    *,
    correlations: Sequence[float] = (0.9, 0.8, 0.7, 0.6),
    kind: str = "exact",
    return_correlations: bool = False,
    random_state: Any = None,
) -> tuple[Array, ...]:
    """Draw two Gaussian views that share some signals.

    Parameters
    ----------
    n_samples : int, default=1000
        Number of rows.
    n_features_x, n_features_y : int, default=10
        Widths of the views.
    correlations : sequence of float, default=(0.9, 0.8, 0.7, 0.6)
        Correlation of each signal in X with its partner in y.
    kind : {"exact", "planted"}, default="exact"
        With ``"exact"``, ``correlations`` are the population's canonical correlations.
        With ``"planted"``, each view is ``z A + f B + noise``: the signals ``z`` have small
        loadings, N(0, 0.1**2), 20 private factors ``f`` have large ones, N(0, 0.5**2), and
        the noise is standard normal. Its canonical correlations approach ``correlations``
        as the views widen, and its leading principal components miss the signals.
    return_correlations : bool, default=False
        Whether to also return the population's canonical correlations.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the population and the rows.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features_x)
        The first view.
    y : ndarray of shape (n_samples, n_features_y)
        The second view.
    canonical_correlations : ndarray of shape (len(correlations),)
        Largest first. Only if ``return_correlations``.

    Examples
    --------
    >>> from skcca.datasets import make_paired_views
    >>> X, y = make_paired_views(100, 8, 5, correlations=(0.9, 0.5), random_state=0)
    >>> X.shape, y.shape
    ((100, 8), (100, 5))
    """
    check_count("n_samples", n_samples)
    population = _Population((n_features_x, n_features_y), correlations, kind, random_state)
    views = population.draw(n_samples)
    return (*views, population.correlations()) if return_correlations else views


def stream_paired_views(
    n_samples: int | None = 1000,
    n_features_x: int = 10,
    n_features_y: int = 10,
    *,
    batch_size: int = 100,
    correlations: Sequence[float] = (0.9, 0.8, 0.7, 0.6),
    kind: str = "exact",
    random_state: Any = None,
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of :func:`make_paired_views` in batches, without holding them all.

    Parameters
    ----------
    n_samples : int or None, default=1000
        Number of rows in all. None never stops; later batches then serve as held-out rows.
    n_features_x, n_features_y : int, default=10
        Widths of the views.
    batch_size : int, default=100
        Rows a batch. The rows do not depend on it.
    correlations : sequence of float, default=(0.9, 0.8, 0.7, 0.6)
        Correlation of each signal in X with its partner in y.
    kind : {"exact", "planted"}, default="exact"
        As in :func:`make_paired_views`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the population and the rows.

    Returns
    -------
    batches : iterator of (X, y)
        The last batch may be shorter.
    """
    check_count("n_samples", n_samples, also=(None,))
    check_count("batch_size", batch_size)
    population = _Population((n_features_x, n_features_y), correlations, kind, random_state)
    if n_samples is None:
        return map(population.draw, repeat(batch_size))
    starts = range(0, n_samples, batch_size)
    return (population.draw(min(batch_size, n_samples - start)) for start in starts)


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
    first, noise = rng.standard_normal((2, n_samples, 1))
    for scores in (first, correlation * first + np.sqrt(1 - correlation**2) * noise):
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
