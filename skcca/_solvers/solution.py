"""A fitted pair of linear maps, put in the form that every CCA estimator reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import EPS, Array, column_dot, inverse_root, pad_columns, reciprocal, whitener
from .._core.projection import Projection, widened
from .._core.scatter.protocol import ScatterOperator
from .._models.alignment import CompactOptions, Spread, narrowed, narrowed_map, procrustes_alignment
from .._models.lda import Discriminant
from .._models.linear import Confounds, LinearModel, LinearReadout
from .._models.protocol import Lazy
from .eigenproblem import Eigenproblem
from .held_out import RowCount

#: A leverage with higher odds leaves only rounding in the residuals.
MOST_ODDS = 1e4


class NotEnoughData(ValueError):
    """The rows seen so far do not define a model."""


@dataclass(frozen=True)
class ViewSolution:
    """One view's mean, standard deviations, weights, and covariance with its own scores.

    If ``columns`` is set, all but the mean have rows for those columns only. The others are
    constant, as most hashed ones are, and :meth:`widen` gives them zeros. ``penalty`` is what the
    ridge adds to each column's variance.
    """

    mean: Array
    std: Array
    weights: Array
    covariance: Array
    penalty: Array
    columns: Array | None = None

    @classmethod
    def of(
        cls, eigen: Eigenproblem[ScatterOperator], view: int, weights: Array, covariance: Array
    ) -> "ViewSolution":
        """Describe a view of an eigenproblem."""
        marginals, penalty = eigen.scatter.marginals, eigen.regularisers[view].plain_penalty
        std = np.sqrt(marginals.diagonals[view] / marginals.samples.dof)
        return cls(marginals.means[view], std, weights, covariance, penalty / marginals.samples.dof)

    def widen(self, matrix: Array) -> Array:
        """Give a matrix with a row for each of ``columns`` a row for every column."""
        return widened(matrix, self.columns, len(self.mean))

    @cached_property
    def project(self) -> Projection:
        """The map from rows to scores."""
        return Projection(self.mean, self.weights, self.columns)

    @property
    def loadings(self) -> Array:
        """The correlation of each feature with each score, which has unit variance."""
        return _loadings(self, 1.0)

    def times(self, factors: Array) -> "ViewSolution":
        """Multiply each score by a factor."""
        return replace(self, weights=self.weights * factors, covariance=self.covariance * factors)

    def padded(self, width: int) -> "ViewSolution":
        """Keep ``width`` components, adding zero ones if need be."""
        if self.weights.shape[1] == width:
            return self
        weights, covariance = pad_columns(self.weights, width), pad_columns(self.covariance, width)
        return replace(self, weights=weights, covariance=covariance)


class Leverage(NamedTuple):
    """What a readout needs to know of how X's scores were fitted.

    ``df`` are their degrees of freedom, as one number or one a score. A ``selection`` of columns
    adds so many to each of those.
    """

    df: Lazy[Any]
    rows: RowCount
    selection: Any = 0.0

    def odds(self, growths: Array, rank: int) -> Array:
        """Return the mean leverage's odds, ``h / (1 - h)``, for some multiples of ``df``."""
        df = np.outer(growths, np.atleast_1d(self.df.get())[: max(rank, 1)])
        odds = np.minimum(df / np.maximum(self.rows.per_leverage(df) - df, EPS), MOST_ODDS)
        return np.mean(
            odds * (1 + np.atleast_1d(self.selection)[: max(rank, 1)] / (1 + odds)), axis=1
        )


@dataclass(frozen=True)
class Solution:
    """Canonical pairs with unit-variance scores, strongest first.

    ``regressions`` are the least-squares coefficients of each view on X's scores, with
    rows as in its weights. Components beyond ``rank`` are zero. Covariances are divided by
    ``samples.dof``. A solver gives the ``leverage``, from which the ``corrected`` readout is made.
    """

    views: tuple[ViewSolution, ...]
    correlations: Array
    singular_values: Array
    regressions: tuple[Array, ...]
    rank: int
    samples: SampleCount
    confounds: Confounds | None = field(default=None, kw_only=True)
    leverage: Leverage | None = field(default=None, kw_only=True)
    corrected: LinearReadout | None = field(default=None, kw_only=True)

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.correlations)

    def model(self) -> LinearModel:
        """Return what serves."""
        projections = tuple(view.project for view in self.views)
        readouts = self.readouts()
        return LinearModel(
            projections, self.correlations, self.confounds, *readouts["auto"], readouts=readouts
        )

    def readouts(self) -> dict[str, LinearReadout]:
        """Return the regression and the classifier for each value of ``readout``."""
        training = LinearReadout(Lazy.of(self.regressions[1]), Lazy(self.discriminant))
        corrected = self.corrected or training
        automatic = corrected if self.views[0].penalty.any() else training
        return {"training": training, "corrected": corrected, "auto": automatic}

    def compact(self, model: LinearModel, options: CompactOptions) -> LinearModel:
        """Return ``model`` with one readout, in some precision, and aligned if that is asked."""
        dtype, alignment = options.dtype, None
        if options.earlier:
            # A view's covariance is with scores of unit variance, which its weights may not give.
            factors = model.score_factors
            spreads = [
                Spread(
                    side,
                    replace(view.project, mixing=factors),
                    view.covariance * (factors * column_dot(view.weights, view.covariance)),
                )
                for side, view in enumerate(self.views)
            ]
            alignment = procrustes_alignment(spreads, model.means, options.earlier)
        y_slopes = discriminant = None
        if options.regresses and model.y_slopes:
            y_slopes = Lazy.of(narrowed(model.y_slopes.get(), reciprocal(self.views[1].std), dtype))
        if options.classifies and model.discriminant:
            discriminant = Lazy.of(model.discriminant.get())
        return replace(
            model,
            projections=tuple(narrowed_map(view.project, view.std, dtype) for view in self.views),
            y_slopes=y_slopes,
            discriminant=discriminant,
            readouts={},
            alignment=alignment,
            power=0.0,
        )

    def discriminant(self) -> Discriminant:
        """Return the classifier of X's scores, if y is one-hot."""
        y, biased = self.views[1], self.samples.dof / self.samples.weight
        covariance = biased * self.x_score_covariance()
        return Discriminant.of(covariance, y.widen(self.regressions[1]) @ covariance, y.mean)

    def reconstruct(self, scores: Array) -> Array:
        """Return the least squares of X on its scores."""
        x = self.views[0]
        return x.widen(self.regressions[0] @ scores.T).T + x.mean

    def importances(self) -> Array:
        """Return the variable importance in projection (VIP) of each column of X.

        It rests on the columns' correlations with y's scores, which the normal equations give.
        """
        x, y = self.views
        y_correlations = self.regressions[1] @ self.x_score_covariance()
        explained = np.square(y_correlations * reciprocal(y.std)[:, None]).sum(axis=0)
        with_y = x.covariance + x.penalty[:, None] * x.weights
        with_y *= reciprocal(x.std)[:, None] * (x.weights != 0)
        return x.widen(importances(with_y, explained, len(x.mean)))

    def x_score_covariance(self) -> Array:
        """Return the covariance of X's scores."""
        covariance = self.views[0].weights.T @ self.views[0].covariance
        return (covariance + covariance.T) / 2

    def without_zeros(self) -> Self:
        """Leave out the components beyond the rank."""
        width = max(self.rank, 1)
        return replace(
            self,
            views=tuple(view.padded(width) for view in self.views),
            correlations=self.correlations[:width],
            singular_values=self.singular_values[:width],
            regressions=tuple(part[:, :width] for part in self.regressions),
        )

    def among(self, columns: Sequence[Array], means: Sequence[Array]) -> Self:
        """Place a solution for some ``columns`` among all, which have these ``means``."""
        parts = zip(self.views, columns, means, strict=True)
        views = tuple(
            view if len(kept) == len(mean) else replace(view, mean=mean, columns=kept)
            for view, kept, mean in parts
        )
        return replace(self, views=views)


def importances(weights: Array, explained: Array, n_columns: int) -> Array:
    """Return VIP scores, whose squares sum to ``n_columns``.

    Each component shares out what it has ``explained`` by the squares of its ``weights``, which
    are for standardised columns.
    """
    squares = np.square(weights)
    credit = squares @ (explained * reciprocal(squares.sum(axis=0)))
    return np.sqrt(credit * n_columns * reciprocal(credit.sum()))


def require_rows(n_rows: int) -> None:
    """Refuse fewer rows than a covariance needs."""
    if n_rows < 2:
        raise NotEnoughData(
            f"The model has seen n_samples={n_rows} with positive weight, and needs at least 2. "
            "Give it more rows."
        )


def require_variation(n_rows: int, *variances: Array) -> None:
    """Refuse data in which X, or any y, does not vary."""
    require_rows(n_rows)
    if not variances[0].any():
        raise NotEnoughData("X is constant in every column. Give rows in which X varies.")
    if not all(variance.any() for variance in variances[1:]):
        raise NotEnoughData(
            "y is constant: it has one class, or one value in every column. "
            "Give rows in which y varies. To cross-validate with labels, use StratifiedKFold."
        )


def finish(
    x: ViewSolution,
    y: ViewSolution,
    y_with_x_scores: Array,
    gram: Array,
    singular_values: Array,
    width: int,
    samples: SampleCount,
) -> Solution:
    """Scale, orient and pad raw canonical pairs.

    ``gram`` is the covariance of X's scores and y's scores side by side, and
    ``y_with_x_scores`` the covariance of y's features with X's scores.
    """
    rank = len(singular_values)
    factors = inverse_root(np.diag(gram))
    factors = (factors.reshape(2, -1) * signs((x, y), list(factors.reshape(2, -1)))).ravel()
    gram = gram * factors * factors[:, None]
    x, y = x.times(factors[:rank]), y.times(factors[rank:])
    white = whitener(gram[:rank, :rank])
    with_x_scores = x.covariance, y_with_x_scores * factors[:rank]
    return Solution(
        (x.padded(width), y.padded(width)),
        pad_columns(np.clip(np.diag(gram, rank), -1.0, 1.0), width),
        pad_columns(singular_values, width),
        tuple(part @ pad_columns(white @ white.T, width) for part in with_x_scores),
        rank,
        samples,
    )


def _loadings(view: ViewSolution, factors: Array | float) -> Array:
    loadings = view.covariance * factors
    loadings *= reciprocal(view.std)[:, None]
    return np.clip(loadings, -1.0, 1.0, out=loadings)


def _cubes(matrix: Array) -> Array:
    return np.einsum("ij,ij,ij->j", matrix, matrix, matrix)


def signs(views: Sequence[ViewSolution], factors: Sequence[Array]) -> Array:
    """Choose signs that do not depend on the order of rows or columns.

    The cubes of the first view's loadings get a positive sum. Symmetric data can tie there; the
    other views' loadings then decide, then the score of the origin, and only last the column order.
    """
    scaled = list(zip(views, factors, strict=True))
    if (abs(cubes := _cubes(_loadings(*scaled[0]))) > 1e-7).all():
        return np.sign(cubes)
    loadings = [_loadings(view, factor) for view, factor in scaled]
    first = (abs(loadings[0]) > 1e-6).argmax(axis=0)
    votes = np.array([
        *map(_cubes, loadings),
        *(view.mean @ view.weights * factor for view, factor in scaled),
        loadings[0][first, np.arange(len(first))],
    ])  # fmt: skip
    decisive = (abs(votes) > 1e-7).argmax(axis=0)
    return np.where(votes[decisive, np.arange(len(first))] < 0, -1.0, 1.0)
