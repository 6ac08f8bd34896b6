"""Fitted linear maps of any number of views, put in the form that every CCA estimator reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.centered import Projection, mixed, widened
from .._core.column_stats import SampleCount
from .._core.linalg import (
    EPS,
    Array,
    inverse_root,
    least_squares_slopes,
    pad_columns,
    reciprocal,
    whitener,
)
from .._core.records import Lazy, stored
from .._inputs.params import Options
from .alignment import CompactOptions, Spread, narrowed, narrowed_map, procrustes_alignment
from .discriminant import Discriminant, are_shares
from .held_out import RowCount
from .model import (
    ONE_VIEW,
    Confounds,
    Consensus,
    ConsensusReadout,
    FixedReadout,
    LinearModel,
    Readout,
)

#: A leverage with higher odds leaves only rounding in the residuals.
MOST_ODDS = 1e4
#: In a problem, this stands for ``n_components="auto"``.
AUTO_COMPONENTS = 0
NO_ESTIMATE = (
    "The correlations on new rows can be estimated only from both views' spectra, which the "
    "iterative solver and a choice of columns lack. Use skcca.stats.cross_validated_correlations"
)


class NotEnoughData(ValueError):
    """The rows seen so far do not define a model."""


@stored("view solution")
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


@stored("diagnostics")
class Diagnostics(NamedTuple):
    """How a solution was reached, and what may be wrong with it.

    Its high correlations may be ``by_chance``. ``unresolved`` lists the views in which the rounding
    of single-precision products matters. A sparse search may only have ``sampled`` the pairs of
    columns. A stream counts the rows that it has shrunk, and has a ``warning`` if it is poor.
    """

    solver: str = "dense"
    n_iter: int = 1
    residuals: Array = np.zeros(0)
    converged: bool = True
    by_chance: bool = False
    unresolved: tuple[int, ...] = ()
    sampled: bool = False
    n_outliers: int = 0
    warning: str | None = None


class Fits(NamedTuple):
    """Two-view ``solutions``, the views that each ``needs``, and their X scores' covariance."""

    solutions: Sequence["Solution"]
    needs: Array
    x_gram: Array


@stored("solution", tally="samples", without="leverage fits")
@dataclass(frozen=True)
class Solution:
    """The components of X's views and then of any y, with unit-variance scores, strongest first.

    ``correlations`` are those of the first two views, and ``values`` the singular values or
    eigenvalues. ``regressions`` are each view's least squares on the scores of X's views, with rows
    as in its weights. Components beyond ``rank`` are zero. Covariances are divided by
    ``samples.dof``. X is one view, unless there is a ``consensus``.

    The ``corrected`` readout is made from the ``leverage`` of two views, or from the ``fits`` of
    several. A solver that has the views' spectra gives the correlations ``expected`` of new rows.
    """

    views: tuple[ViewSolution, ...]
    correlations: Array
    values: Array
    regressions: tuple[Array, ...]
    rank: int
    samples: SampleCount
    ridges: tuple[float, ...] = ()
    diagnostics: Diagnostics = field(default=Diagnostics())
    confounds: Confounds | None = None
    consensus: Consensus | None = None
    importances: Array | None = None
    expected: Lazy[Array] | None = None
    likelihood: Any = None
    corrected: Lazy[Readout] | None = None
    leverage: Leverage | None = None
    fits: Lazy[Fits] | None = None

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.correlations)

    @property
    def x_views(self) -> tuple[ViewSolution, ...]:
        """The views that lie in X."""
        return self.views[: len(self.consensus.first_columns) if self.consensus else 1]

    def model(self, options: Options, training: Lazy[Readout] | None = None) -> LinearModel:
        """Return what serves. Its readout is the corrected one, or the ``training`` one."""
        has_ridge = any(view.penalty.any() for view in self.x_views)
        corrects = options.readout == "corrected" or (options.readout == "auto" and has_ridge)
        readout = self.corrected if corrects else None
        if readout is None and len(self.views) > len(self.x_views):
            readout = training or Lazy(self.training_readout)
        power = options.correlation_power
        factors = (abs(self.correlations) ** power,) * len(self.views) if power else ()
        views = tuple(view.project for view in self.views)
        return LinearModel(
            views, self.correlations, self.confounds, self.consensus, readout, factors
        )

    def training_readout(self) -> Any:
        """Return the least squares of y on X's training scores, and their classifier."""
        y, gram, slopes = self.views[-1], self.x_score_covariance(), self.regressions[-1]
        if self.consensus:
            return ConsensusReadout(self.consensus, slopes @ gram, self.samples)
        gram = gram * (self.samples.dof / self.samples.weight)
        is_one_hot = are_shares(y.mean)
        return FixedReadout(
            slopes, Discriminant.of(gram, y.widen(slopes) @ gram, y.mean) if is_one_hot else None
        )

    def spreads(self, model: LinearModel) -> list[Spread]:
        """Return each view's scores under a model, with their covariance with its columns."""
        factors = model.factors or (None,) * len(self.views)
        return [
            Spread(
                int(a >= model.n_in_x), replace(view.project, mixing=f), mixed(view.covariance, f)
            )
            for a, (view, f) in enumerate(zip(self.views, factors, strict=True))
        ]

    def compact(self, model: LinearModel, options: CompactOptions) -> LinearModel:
        """Return ``model`` in some precision, and aligned if that is asked."""
        dtype, earlier, readout = (
            options.dtype,
            options.earlier,
            model.readout and model.readout.get(),
        )
        if isinstance(readout, FixedReadout):
            sizes, slopes = reciprocal(self.views[1].std), readout.slopes(ONE_VIEW)
            readout = FixedReadout(
                narrowed(slopes, sizes, dtype) if options.regresses else None,
                readout.classifier if options.classifies else None,
            )
        return replace(
            model,
            projections=tuple(narrowed_map(view.project, view.std, dtype) for view in self.views),
            readout=Lazy.of(readout) if readout else None,
            alignment=earlier and procrustes_alignment(self.spreads(model), model.means, earlier),
            likelihood=model.likelihood and model.likelihood.without_rows(),
        )

    def reconstruct(self, scores: Array) -> Array:
        """Return the least squares of X on its scores, or on the consensus of all its views."""
        if self.consensus:
            mixing, covariance = self.consensus.mixing(np.ones(len(self.x_views), bool))
            scores = scores @ least_squares_slopes(self.x_score_covariance() @ mixing, covariance).T
        pairs = zip(self.x_views, self.regressions, strict=False)
        return sum((view.widen(slopes @ scores.T).T for view, slopes in pairs), self.views[0].mean)

    def x_score_covariance(self) -> Array:
        """Return the covariance of the scores of X's views, side by side."""
        if self.consensus:
            size = len(self.x_views) * self.width
            return self.consensus.gram[:size, :size]
        covariance = self.views[0].weights.T @ self.views[0].covariance
        return (covariance + covariance.T) / 2

    def without_zeros(self) -> Self:
        """Leave out the components beyond the rank."""
        width = max(self.rank, 1)
        return replace(
            self,
            views=tuple(view.padded(width) for view in self.views),
            correlations=self.correlations[:width],
            values=self.values[:width],
            regressions=tuple(part[:, :width] for part in self.regressions),
        )

    def with_all_columns(self, columns: Sequence[Array], means: Sequence[Array]) -> Self:
        """Place a solution for some ``columns`` among all of them, which have these ``means``."""
        parts = zip(self.views, columns, means, strict=True)
        views = tuple(
            view if len(kept) == len(mean) else replace(view, mean=mean, columns=kept)
            for view, kept, mean in parts
        )
        return replace(self, views=views)


def pair_importances(solution: Solution) -> Array:
    """Return the variable importance in projection (VIP) of X's columns, for two views.

    It rests on the columns' correlations with y's scores, which the normal equations give.
    """
    x, y = solution.views
    y_correlations = solution.regressions[1] @ solution.x_score_covariance()
    explained = np.square(y_correlations * reciprocal(y.std)[:, None]).sum(axis=0)
    with_y = x.covariance + x.penalty[:, None] * x.weights
    with_y *= reciprocal(x.std)[:, None] * (x.weights != 0)
    return x.widen(importances(with_y, explained, len(x.mean)))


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
    ridges: tuple[float, ...] = (),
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
        ridges,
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
