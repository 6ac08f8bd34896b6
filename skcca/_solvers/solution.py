"""A fitted pair of linear maps, put in the form that every CCA estimator reports."""

from dataclasses import dataclass

import numpy as np

from .._core.linalg import Array, inverse_root, pad_columns, reciprocal, whitener


class NotEnoughData(ValueError):
    """The rows seen so far do not define a model."""


@dataclass(frozen=True)
class ViewSolution:
    """One view's mean, standard deviations, weights, and covariance with its own scores."""

    mean: Array
    std: Array
    weights: Array
    covariance: Array

    @property
    def loadings(self) -> Array:
        """The correlation of each feature with each score, which has unit variance."""
        return np.clip(self.covariance * reciprocal(self.std)[:, None], -1.0, 1.0)

    def times(self, factors: Array) -> "ViewSolution":
        """Multiply each score by a factor."""
        return ViewSolution(self.mean, self.std, self.weights * factors, self.covariance * factors)

    def padded(self, width: int) -> "ViewSolution":
        """Keep ``width`` components, adding zero ones if need be."""
        weights, covariance = pad_columns(self.weights, width), pad_columns(self.covariance, width)
        return ViewSolution(self.mean, self.std, weights, covariance)


@dataclass(frozen=True)
class Solution:
    """Canonical pairs with unit-variance scores, strongest first.

    ``regressions`` are the least-squares coefficients of each view on X's scores.
    Components beyond ``rank`` are zero.
    """

    views: tuple[ViewSolution, ...]
    correlations: Array
    singular_values: Array
    regressions: tuple[Array, ...]
    rank: int

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""
        return tuple(view.mean for view in self.views)

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.correlations)


def require_rows(n_rows: int) -> None:
    """Refuse fewer rows than a covariance needs."""
    if n_rows < 2:
        raise NotEnoughData(
            f"The model has seen n_samples={n_rows} with positive weight, and needs at least 2. "
            "Give it more rows."
        )


def require_variation(n_rows: int, x_variance: Array, y_variance: Array) -> None:
    """Refuse data in which a view does not vary."""
    require_rows(n_rows)
    if not x_variance.any():
        raise NotEnoughData("X is constant in every column. Give rows in which X varies.")
    if not y_variance.any():
        raise NotEnoughData(
            "y is constant: it has one class, or one value in every column. "
            "Give rows in which y varies."
        )


def correlations_are_forced(solution: Solution, ridges: tuple[float, ...], n_rows: int) -> bool:
    """Tell whether unregularised columns are so many that some correlation must be 1."""
    views = zip(solution.views, ridges, strict=True)
    free = sum(np.count_nonzero(view.std) for view, k in views if k == 0)
    return bool(free + (max(ridges) > 0) >= n_rows)


def finish(
    x: ViewSolution,
    y: ViewSolution,
    y_with_x_scores: Array,
    gram: Array,
    singular_values: Array,
    width: int,
) -> Solution:
    """Scale, orient and pad raw canonical pairs.

    ``gram`` is the covariance of X's scores and y's scores side by side, and
    ``y_with_x_scores`` the covariance of y's features with X's scores.
    """
    rank = len(singular_values)
    factors = inverse_root(np.diag(gram))
    signs = _signs(x.times(factors[:rank]), y.times(factors[rank:]))
    factors = factors * np.tile(signs, 2)
    gram = gram * factors * factors[:, None]
    x, y = x.times(factors[:rank]), y.times(factors[rank:])
    white = whitener(gram[:rank, :rank])
    with_x_scores = x.covariance, y_with_x_scores * factors[:rank]
    return Solution(
        (x.padded(width), y.padded(width)),
        pad_columns(np.clip(np.diag(gram, rank), -1.0, 1.0), width),
        pad_columns(singular_values, width),
        tuple(pad_columns(c @ white @ white.T, width) for c in with_x_scores),
        rank,
    )


def _signs(x: ViewSolution, y: ViewSolution) -> Array:
    """Choose signs that do not depend on the order of rows or columns.

    The cubes of X's loadings get a positive sum. Symmetric data can tie there; y's
    loadings then decide, then the score of the origin, and only last the column order.
    """
    x_loadings = x.loadings
    first = (abs(x_loadings) > 1e-6).argmax(axis=0)
    votes = np.array([
        (x_loadings**3).sum(axis=0),
        (y.loadings**3).sum(axis=0),
        x.mean @ x.weights,
        y.mean @ y.weights,
        x_loadings[first, np.arange(len(first))],
    ])  # fmt: skip
    decisive = (abs(votes) > 1e-7).argmax(axis=0)
    return np.where(votes[decisive, np.arange(len(first))] < 0, -1.0, 1.0)
